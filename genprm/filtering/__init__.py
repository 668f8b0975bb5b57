"""Keep a critique, or drop it."""
