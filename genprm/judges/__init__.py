"""Judges: solutions in, critiques out."""
