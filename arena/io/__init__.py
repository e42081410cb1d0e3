"""Reads users' files and writes output directories."""
