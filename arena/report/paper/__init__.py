"""A table or a figure of chosen rows and metrics, for a paper."""
