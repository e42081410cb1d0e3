"""Readers for user-supplied tables, images and texts."""
