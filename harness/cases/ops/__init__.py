"""The generators, by family. Importing a family enters it in the table."""

from . import conversions, elementwise, movement, products, reductions, windows

__all__ = ["conversions", "elementwise", "movement", "products", "reductions", "windows"]
