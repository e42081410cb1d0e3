"""The row types of the result tables, and operations on rows."""
