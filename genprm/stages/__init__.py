"""One short file a stage. Only this package sees a whole recipe or picks a path."""
