"""The generators, by family. Importing a family enters it in the table."""

from . import (  # noqa: F401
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
