"""A judge as a reward in reinforcement learning."""
