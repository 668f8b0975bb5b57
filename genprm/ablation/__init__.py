"""A grid of runs in one folder: its cells, running them, what each found, and the curves."""
