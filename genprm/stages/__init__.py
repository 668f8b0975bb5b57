"""The five stages, and the folder that they fill."""
