"""The templates of `arena new`. Each is a working plugin."""
