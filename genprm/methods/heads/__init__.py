"""Judges with a scalar head: the discriminative rival, and PRISM."""
