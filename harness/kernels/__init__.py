"""The kernels behind a result: the sanitizer, capture and replay, and second opinions."""
