"""The host's side of a connection to an agent."""
