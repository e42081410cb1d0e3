"""`arena check`: tests a component against the plugin contract."""
