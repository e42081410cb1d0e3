"""The checks of each component kind. Each returns its outputs, for comparison between runs."""
