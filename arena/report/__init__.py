"""Render `Results` as reports. No module of this package imports torch."""
