"""One module for each text output format."""
