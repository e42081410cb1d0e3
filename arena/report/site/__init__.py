"""The `html` format: a static site with one self-contained page for each tournament."""
