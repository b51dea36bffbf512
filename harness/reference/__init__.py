"""The truth about a graph: its results in float64, and how far honest rounding can move them."""
