"""The papers that the built-ins cite. Each is defined once, as `FIRSTAUTHOR_YEAR`."""
