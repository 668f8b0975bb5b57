"""The commands beside the main job. Each reads its arguments, calls down, and prints."""
