"""Judges measured on sets of solutions, and filters measured against step labels."""
