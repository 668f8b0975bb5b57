"""Step labels from rollouts of the policy, as in GenPRM and StepWiser."""
