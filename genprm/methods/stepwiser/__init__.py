"""StepWiser: a generative judge that goes on learning by GRPO."""
