"""The steps of `fix`: asking the backends, rewriting, checking again and proving the result equal."""
