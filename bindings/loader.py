"""Finds shared libraries and binds declared functions on first use.

A binding module subclasses `Library` and declares each function as `name = Function(result, *arguments)`.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from . import system
from .errors import UnavailableError
from .symtab import local_offsets

_LibraryT = TypeVar("_LibraryT", bound="Library")
_instances: dict[tuple[type, str | None], Any] = {}


class Function:
    """A C prototype. The first access through a `Library` replaces it with the callable."""

    def __init__(self, result: Any, *arguments: Any, symbol: str = "") -> None:
        self.result, self.arguments, self.symbol = result, arguments, symbol

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.symbol = self.symbol or name

    def __get__(self, library: Library, owner: type | None = None) -> Callable[..., Any]:
        if library is None:
            return self
        address = library.address(self.symbol)
        if not address:
            raise UnavailableError(f"{library.path} has no {self.symbol}: {library.cure}")
        native: Any = ctypes.CFUNCTYPE(self.result, *self.arguments)(address)
        native.__name__ = self.name
        bound: Callable[..., Any] = library.wrap(self.name, native)
        library.__dict__[self.name] = bound
        return bound


class Library:
    """One shared library: the path given, else the one that `variable` names, else the usual ones."""

    title: ClassVar[str] = "the library"
    cure: ClassVar[str] = "check the path"
    needs: ClassVar[str] = ""  # an example of its own dependencies
    variable: ClassVar[str] = ""
    packaged: ClassVar[str] = ""  # "package/file.so", inside an installed wheel
    sonames: ClassVar[Sequence[str]] = ()
    linux_only: ClassVar[bool] = False  # unless the user has a build of their own
    contested: ClassVar[str] = ""  # a symbol of another build that the process may have loaded globally

    def __init__(self, path: str | None = None) -> None:
        self._chosen = path

    @classmethod
    def get(cls: type[_LibraryT], path: str | None = None) -> _LibraryT:
        """The shared instance for a path, or for whatever the environment selects now."""
        chosen = path or os.environ.get(cls.variable) or None
        library: _LibraryT = _instances.get((cls, chosen)) or _instances.setdefault(
            (cls, chosen), cls(chosen)
        )
        return library

    @property
    def path(self) -> str:
        """The file that is loaded. Like every query, this loads it."""
        return self._location[1]

    @property
    def base(self) -> int | None:
        """Where it is loaded, if the system tells."""
        return self._location[0]

    def has(self, name: str) -> bool:
        """Whether the library provides the function declared as `name`."""
        return bool(self.address(self._declared()[name].symbol))

    def unchecked(self, name: str) -> Any:
        """A declared function that converts no argument, for hot loops that have ctypes objects ready."""
        function = ctypes.cast(getattr(self, name), ctypes.CFUNCTYPE(self._declared()[name].result))
        function.argtypes = None  # type: ignore[assignment]
        return function

    def address(self, symbol: str) -> int | None:
        """An export, or else a local symbol. Subclasses add their API's own look-up."""
        if exported := self.exported(symbol):
            return exported
        offset = self._local.get(symbol)
        return None if offset is None or self._location[0] is None else self._location[0] + offset

    def exported(self, symbol: str) -> int | None:
        try:
            return ctypes.cast(self._dll[symbol], ctypes.c_void_p).value
        except AttributeError:
            return None

    def wrap(self, name: str, function: Any) -> Any:
        """Lets a subclass attach one status check to all of its functions."""
        return function

    @classmethod
    def _declared(cls) -> dict[str, Function]:
        members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
        return {name: member for name, member in members if isinstance(member, Function)}

    def _candidates(self) -> list[str]:
        if self._chosen:
            # dlopen would search the system for a bare file name that is in the working folder.
            return [os.path.abspath(self._chosen) if os.path.exists(self._chosen) else self._chosen]
        package, _, file = self.packaged.partition("/")
        spec = importlib.util.find_spec(package) if package else None  # locates it without importing it
        folders = (spec and spec.submodule_search_locations) or ()
        return [*(os.path.join(folder, file) for folder in folders), *self.sonames]

    @cached_property
    def _dll(self) -> ctypes.CDLL:
        if self.linux_only and not (system.LINUX or self._chosen):
            raise UnavailableError(f"{system.NAME} lacks {self.title}: name a Linux machine with --on")
        problems = []
        for candidate in self._candidates():
            try:
                return system.load_library(candidate, self.contested)
            except OSError as error:
                problems.append(str(error))
        problem = problems[0] if problems else "it is not installed"
        cure = f"check the path and the library's own dependencies{self.needs}" if self._chosen else self.cure
        raise UnavailableError(f"can't load {self.title} ({problem}): {cure}")

    @cached_property
    def _location(self) -> tuple[int | None, str]:
        """The load base and the file. Where the base is unknown, only exports work."""
        return system.elf_location(self._dll) or (None, self._dll._name)

    @cached_property
    def _local(self) -> dict[str, int]:
        if self._location[0] is None or not os.path.isfile(self.path):
            return {}
        return local_offsets(self.path, (function.symbol for function in self._declared().values()))
