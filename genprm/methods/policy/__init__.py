"""Policies that learn from a judge."""
