"""The main job, and a file for each of its stages."""
