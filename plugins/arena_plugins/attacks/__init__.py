"""Built-in attacks, which extract a model by querying an oracle."""
