"""The process, the event loop and progress."""
