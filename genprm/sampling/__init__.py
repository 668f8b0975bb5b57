"""Solutions from a policy, and labels for their steps."""
