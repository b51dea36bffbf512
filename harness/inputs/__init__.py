"""What a model is run on: the user's models and data files, and generated data."""
