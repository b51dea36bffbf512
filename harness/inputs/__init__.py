"""Model inputs: generated from a seed, or read from files."""
