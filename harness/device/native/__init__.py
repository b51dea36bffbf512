"""The host's half of the native agent: all that needs a model, a spec or a compiler is done here."""
