"""Known results, and what counts as a change from them or from an earlier report."""
