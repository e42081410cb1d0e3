"""Spec keys that both the planner and the readers of `results.json` refer to."""

DESCRIPTION_KEYS = ("title", "purpose")
"""The optional keys that describe a tournament to its readers, and affect no result."""
