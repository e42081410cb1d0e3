"""Resolves a name or selector to a component."""
