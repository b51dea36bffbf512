"""The errors of the driver layer. Each message names the cause, and the fix where there is one."""

import contextlib
import os
from collections.abc import Iterator

from ..bindings.errors import LiteprobeError as LiteprobeError
from ..bindings.errors import UnavailableError as UnavailableError


class UsageError(LiteprobeError, ValueError):
    """A bad argument, backend spec or file."""


class ModelError(UsageError):
    """A model file that is missing, damaged, too large or not TFLite."""


class UnsupportedError(LiteprobeError):
    """The backend refused the model, or took none of its ops."""


class DriverError(LiteprobeError):
    """A native call failed."""


class WaitTimeoutError(DriverError, TimeoutError):
    """A fence, event or lock was not reached in time."""


class MisuseError(LiteprobeError):
    """A call that is not allowed in the object's present state."""


class ClosedError(MisuseError):
    """Use after close."""


class ForkedError(ClosedError):
    """Use of a driver, or of one of its objects, that a forked process inherited."""


class WrongThreadError(MisuseError):
    """A call from a thread that can't reach the object's context."""


class WrongContextError(MisuseError):
    """A call while an unrelated context is current."""


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Makes a failure to write there a `UsageError` that names the place."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"can't write {os.fspath(path)}: {error.strerror or error}") from None
