"""What a judge can run: an exact calculator, and Python in a sandbox."""
