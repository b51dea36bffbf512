"""A number that is too large for the precision."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Overflow:
    """Either an op's result, or with `op` None, a constant or an input."""

    op: int | None  # its position in the main graph
    name: str  # the op's, or the tensor's
    peak: float
    format: str
    largest: float  # that the format holds
    is_input: bool = False

    @property
    def close(self) -> bool:
        """Whether the number itself fits, and only a partial sum or a rounding error may not."""
        return self.peak <= self.largest

    def __str__(self) -> str:
        if self.op is not None:
            source = f"op {self.op} ({self.name})"
        else:
            source = f"the {'input' if self.is_input else 'constant'} {self.name!r}"
        words = f"{source} reaches {self.peak:.3g}, and {self.format} ends at {self.largest:.5g}"
        return f"{words}, which a partial sum or a rounding error can exceed" if self.close else words
