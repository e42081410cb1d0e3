"""Builds a job graph from a spec."""
