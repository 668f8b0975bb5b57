"""The engine that runs a model in this process. It is for machines with no GPU; vLLM serves those with one."""
