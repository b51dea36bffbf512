"""The job runner, and the commands that run on it."""
