"""The `results.json` format: loading, validation and merging."""
