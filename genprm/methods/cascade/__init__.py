"""A small judge that hands its doubts to a large one."""
