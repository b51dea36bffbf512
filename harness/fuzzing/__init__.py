"""Random graphs against a backend: grown to suit what it takes, and traced to their cause when they fail."""
