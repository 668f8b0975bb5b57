"""Figures about judges, each with a bootstrap interval over problems."""
