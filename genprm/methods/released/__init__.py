"""Judges that others have released, each with its own head and input layout. No code of a checkpoint is run."""
