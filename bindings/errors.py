"""The root of the error hierarchy, and the one error that the loader raises."""


class LiteprobeError(Exception):
    """Base of every error that liteprobe raises on purpose."""


class UnavailableError(LiteprobeError):
    """A library, driver or feature is missing on this machine. The message names the cure."""
