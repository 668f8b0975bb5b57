"""Judges that compare whole responses: RRM, RM-R1, DeepSeek-GRM and PLUS."""
