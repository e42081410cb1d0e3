"""The interfaces that plugins implement and the objects that they receive."""
