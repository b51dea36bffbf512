"""Op generators, shared by the sweep and the tests."""
