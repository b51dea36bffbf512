"""Ownership of native objects: one owner, a fixed order of destruction, and live counts."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from .errors import ClosedError
from .fork import after_fork, forked_error

_HandleT = TypeVar("_HandleT", bound="Handle")
_lock = threading.RLock()  # re-entrant: the garbage collector may close a handle while it is held
_LASTING = "lasting handle"
_live: Counter[str] = Counter()
_staying: set[_Lifetime] = set()  # those that a forked child can't take along


def live_handles() -> dict[str, int]:
    """How many handles of each class are open."""
    with _lock:
        return {kind: count for kind, count in list(_live.items()) if count and kind != _LASTING}


class _Lifetime:
    """What closing must do, kept apart from the handle so that a parent can end a child it doesn't hold."""

    __slots__ = ("after", "children", "ended", "forked", "free", "kind", "parents", "raw")

    def __init__(self, kind: str, raw: Any, free: Callable[[Any], object] | None, parents: list[_Lifetime]):
        self.kind, self.raw, self.free, self.parents = kind, raw, free, parents
        self.ended = self.forked = False
        self.children: dict[_Lifetime, None] = {}
        self.after: list[Callable[[], object]] = []
        with _lock:
            _live[kind] += 1
            for parent in parents:
                parent.children[self] = None

    def abandon(self) -> None:
        """In a forked child: ends it and all that was made from it, without a call to any driver."""
        if not self.ended:
            self.ended = self.forked = True
            _live[self.kind] -= 1
            for child in self.children:
                child.abandon()

    def end(self) -> None:
        if self.children:
            with _lock:
                children = list(self.children)
            with ExitStack() as stack:  # newest first; they still need this object to free themselves
                stack.callback(self._end_alone)
                for child in children:
                    stack.callback(child.end)
        else:
            self._end_alone()

    def _end_alone(self) -> None:
        with _lock:
            if self.ended:
                return
            self.ended = True
            raw, free, after = self.raw, self.free, self.after
            self.raw, self.free, self.after = None, None, []
            _live[self.kind] -= 1
            _staying.discard(self)
            for parent in self.parents:
                parent.children.pop(self, None)
        if after:
            with ExitStack() as stack:  # one failing destructor must not skip the others
                for step in after:
                    stack.callback(step)
                if free is not None:
                    free(raw)
        elif free is not None:
            free(raw)


@after_fork
def _abandon_inherited() -> None:
    global _lock
    _lock = threading.RLock()  # another thread of the parent may have held it
    for life in _staying:
        life.abandon()


class Handle:
    """Owns one native object. It closes twice harmlessly, and raises `ClosedError` when used afterwards.

    Closing ends the handles that named this one as a parent, then calls `free(raw)`, then closes what
    was given to `own` and `defer`, newest first. An unreferenced handle closes itself, so `free` and
    deferred calls must not refer to the handle.
    """

    def __init__(
        self, raw: Any = None, free: Callable[[Any], object] | None = None, parents: Sequence[Handle] = ()
    ) -> None:
        self._parents = parents  # keeps them from being collected first
        self._life: _Lifetime = _Lifetime(
            type(self).__name__, raw, free, [parent._life for parent in parents]
        )

    @property
    def raw(self) -> Any:
        """The native pointer or name."""
        self.check_open()
        return self._life.raw

    @property
    def closed(self) -> bool:
        return self._life.ended

    def check_open(self) -> None:
        if self._life.ended:
            if self._life.forked:
                raise forked_error(f"this {self._life.kind}")
            raise ClosedError(
                f"this {self._life.kind} is closed, or what it was made from is: "
                "use it inside its `with` block, or open a new one"
            )

    def stay_with_process(self) -> None:
        """In a forked child this handle and its children count as closed, and are never freed."""
        _staying.add(self._life)

    def keep_for_process(self) -> None:
        """For a handle that lasts as long as the process, like a loaded library: it is never a leak."""
        with _lock:
            _live[self._life.kind] -= 1
            self._life.kind = _LASTING
            _live[_LASTING] += 1

    def add_parent(self, parent: Handle) -> None:
        """Close this handle before `parent`."""
        parent.check_open()
        self._parents = (*self._parents, parent)
        with _lock:
            self._life.parents.append(parent._life)
            parent._life.children[self._life] = None

    def own(self, handle: _HandleT) -> _HandleT:
        """Close `handle` right after this one."""
        self.defer(handle.close)
        return handle

    def defer(self, call: Callable[[], object]) -> None:
        """Call `call` right after this handle is freed."""
        self.check_open()
        self._life.after.append(call)

    def close(self) -> None:
        self._life.end()

    def __enter__(self: _HandleT) -> _HandleT:
        self.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the drivers may be gone already, and the system reclaims everything anyway.
        if "_life" in self.__dict__ and not finalizing():
            self._life.end()
