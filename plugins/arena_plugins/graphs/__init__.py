"""Code shared by graph tasks, backbones and watermarks."""
