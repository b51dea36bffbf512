"""The generators, by family. Importing a family enters it in the table."""

from . import (
    control,
    conversions,
    detection,
    elementwise,
    indexing,
    logic,
    movement,
    products,
    recurrent,
    reductions,
    sources,
    windows,
)

__all__ = [
    "control",
    "conversions",
    "detection",
    "elementwise",
    "indexing",
    "logic",
    "movement",
    "products",
    "recurrent",
    "reductions",
    "sources",
    "windows",
]
