"""The training loop with its losses, optimizers and precision settings."""
