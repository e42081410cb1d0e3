"""Guards: a deployed defense with its verifier and monitor, kept outside the store."""
