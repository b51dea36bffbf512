"""C declarations, one module per library. Nothing is loaded before a function is first called."""

from .errors import LiteprobeError, UnavailableError

__all__ = ["LiteprobeError", "UnavailableError"]
