"""The three shapes of OpenCL call, each with its status checked."""

from __future__ import annotations

import ctypes
from typing import Any

from ...bindings.opencl import ERRORS, OpenCL
from ..errors import DriverError, UsageError


class ClError(DriverError):
    """An OpenCL call returned an error. `code` is its status."""

    def __init__(self, call: str, code: int, detail: str = "") -> None:
        super().__init__(call, code, detail)
        self.call, self.code, self.detail = call, code, detail

    def __str__(self) -> str:
        summary = f"{self.call} failed with {ERRORS.get(self.code, 'an unknown status')} ({self.code})"
        return f"{summary}: {self.detail}" if self.detail else summary


def call(api: OpenCL, name: str, *arguments: Any) -> None:
    """Calls a function that returns its status."""
    if status := getattr(api, name)(*arguments):
        raise ClError(name, status)


def create(api: OpenCL, name: str, *arguments: Any) -> int:
    """Calls a function that returns an object, and its status through the last parameter."""
    status = ctypes.c_int32()
    made: int = getattr(api, name)(*arguments, ctypes.byref(status))
    if status.value or not made:
        raise ClError(name, status.value)
    return made


def query(api: OpenCL, name: str, kind: Any, *arguments: Any) -> Any:
    """Calls a clGet…Info function for one value of the ctypes type `kind`."""
    value = kind()
    call(api, name, *arguments, ctypes.sizeof(value), ctypes.byref(value), None)
    return getattr(value, "value", value)


def query_list(api: OpenCL, name: str, kind: Any, *arguments: Any) -> Any:
    size = ctypes.c_size_t()
    call(api, name, *arguments, 0, None, ctypes.byref(size))
    values = (kind * (size.value // ctypes.sizeof(kind)))()
    if size.value:
        call(api, name, *arguments, size, values, None)
    return values


def query_text(api: OpenCL, name: str, *arguments: Any) -> str:
    return str(query_list(api, name, ctypes.c_char, *arguments).value.decode(errors="replace").strip())


def pointer_of(foreign: Any, kind: str) -> int:
    """The address behind a caller's object: one of our handles, a pyopencl object, or a plain pointer.

    `kind` is the end of the class name that both libraries use. Drivers crash on a pointer to the wrong
    kind of object, so this checks wherever it can.
    """
    if isinstance(foreign, ctypes.c_void_p):
        foreign = foreign.value
    if type(foreign) is int and foreign > 0:
        return foreign
    if any(base.__name__.endswith(kind) for base in type(foreign).__mro__):
        for attribute in ("int_ptr", "raw"):
            if hasattr(foreign, attribute):
                return int(getattr(foreign, attribute))
    raise UsageError(
        f"expected an OpenCL {kind.lower()} (ours, pyopencl's or a pointer), not {type(foreign).__name__}"
    )
