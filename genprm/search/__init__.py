"""Answering problems with a policy and a judge."""
