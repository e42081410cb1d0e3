"""`arena new`: generates a plugin from a template."""
