"""Critiques that another tool wrote, as a teacher or a judge: `replay:FILE`."""
