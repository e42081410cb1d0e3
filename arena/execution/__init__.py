"""Runs a job graph and builds the raw tables from its records."""
