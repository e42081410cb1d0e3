"""Built-in defenses: output perturbations and watermarks."""
