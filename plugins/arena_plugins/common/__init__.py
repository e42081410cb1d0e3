"""Helpers that several kinds of component use. No module here imports a component."""
