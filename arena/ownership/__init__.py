"""`arena verify`: an ownership test on saved outputs or modules."""
