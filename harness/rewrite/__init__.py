"""The rules of `fix`, and the search for a form of each op that the backends get right."""
