"""The known refusals and faults, and how a result is matched to them."""
