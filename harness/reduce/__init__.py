"""Finds the op at fault in a model that fails, and makes a small model that shows it."""
