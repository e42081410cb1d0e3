"""Built-in evasions, which modify a stolen model so that verifiers do not detect it."""
