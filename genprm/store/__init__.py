"""What is kept on disk: the request cache and the stage folders."""
