"""The op sweep: generated cases that test a backend without a model of the user's."""
