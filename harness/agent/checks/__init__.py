"""The driver suite: checks of contexts, buffers, fences and caches, below any one op."""
