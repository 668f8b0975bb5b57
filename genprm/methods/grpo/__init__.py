"""GRPO through TRL, which StepWiser, the judges of responses and policy learning share."""
