"""`--expected`: holds a converted model against the framework that it came from."""
