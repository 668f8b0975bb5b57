"""Readers: from the files and hub data sets that users have, to solution records."""
