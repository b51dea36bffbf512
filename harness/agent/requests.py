"""What the agent does for each named request. A handler's parameters are the request's fields."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict

import numpy as np

from ...bindings import layer
from ...lowlevel.errors import MisuseError
from ...lowlevel.model import Model
from ...lowlevel.model.format.storage import part_of
from ...lowlevel.model.format.verify import FileBytes
from ...lowlevel.model.graph import Array
from ...lowlevel.runners.registry import parse_spec, runner_class
from . import caches, machine
from .protocol import Message, ProtocolError
from .session import Session

# The libraries that a request may name, and the variable through which the loader finds each.
LIBRARIES = {"tflite": "LITEPROBE_TFLITE_LIB", "gl_delegate": "LITEPROBE_GL_DELEGATE_LIB"}


class Requests:
    def __init__(self) -> None:
        self._session: Session | None = None
        self._cache_folder: str | None = None
        self._handlers: dict[str, Callable[..., Message | Iterator[Message]]] = {
            "hello": self._hello,
            "describe": _describe,
            "survey": lambda part: {"found": machine.SURVEYS[part]()},
            "open": self._open,
            "run": self._run,
            "close": self._close,
            "add_resident_route": self._add_resident_route,
            "warm_up": lambda route: {"peak_bytes": self._opened().warm_up(route)},
            "time": lambda route, runs, seconds: {"times": self._opened().time_runs(route, runs, seconds)},
            "profile": lambda: {"launches": self._opened().profile()},
            "check": self._check,
            "start_with_caches": self._start_with_caches,
        }

    def answer(self, message: Message) -> Iterator[Message]:
        name = message.pop("request", None)
        if name not in self._handlers:
            raise ProtocolError(f"the agent knows no request {name!r}")
        replies = self._handlers[name](**message)
        yield from [replies] if isinstance(replies, dict) else replies

    def _hello(
        self,
        libraries: Mapping[str, str],
        cache_folder: str | None,
        environment: bool,
        variables: Mapping[str, str] | None = None,
    ) -> Message:
        os.environ.update({LIBRARIES[name]: path for name, path in libraries.items()})
        reply = {"agent": "python", "environment": machine.environment() if environment else {}}
        if cache_folder is not None:  # no driver has loaded yet
            os.environ.update(dict.fromkeys(caches.VARIABLES, cache_folder))
        for name, value in (variables or {}).items():
            os.environ.pop(name, None)
            os.environ.update({name: value} if value else {})
        self._cache_folder = cache_folder
        return reply

    def _open(
        self, model: list[Array | Message], name: str, backend: str, time_on: list[Array] | None
    ) -> Message:
        self._close()
        options = caches.options_for(backend, self._cache_folder)
        if (trace := os.environ.get(layer.TRACE)) and parse_spec(backend).name == "gl":
            from ...lowlevel.tflite.gl_trace import trace_to

            trace_to(trace)
        self._session = Session(Model(_joined(model), name), backend, options, time_on)
        return {"info": asdict(self._session.info), "seconds": self._session.start_seconds}

    def _run(self, route: str, runs: list[Message]) -> Iterator[Message]:
        for run in runs:
            yield {"outputs": self._opened().run(route, run["inputs"], run["reset"])}

    def _close(self) -> Message:
        session, self._session = self._session, None
        if session is not None:
            session.close()
        return {}

    def _add_resident_route(self) -> Message:
        info = self._opened().add_resident_route()
        return {"info": None if info is None else asdict(info)}

    def _check(self, name: str, backend: str, quick: bool) -> Message:
        from .checks.suite import run_check

        return asdict(run_check(name, backend, quick))

    def _start_with_caches(self, backend: str) -> Message:
        from .checks.suite import start_with_caches

        return start_with_caches(backend, caches.options_for(backend, self._cache_folder))

    def _opened(self) -> Session:
        if self._session is None:
            raise MisuseError("no model is open in this agent")
        return self._session


def _describe(backend: str) -> Message:
    spec = parse_spec(backend)
    return {"device": runner_class(spec.name).describe(spec)}


def _joined(segments: list[Array | Message]) -> FileBytes:
    """A model's bytes. Each segment is some of them, or names their place in a file."""
    if len(segments) == 1:
        if not isinstance(only := segments[0], dict):
            return only.data.toreadonly()
        with open(only["file"], "rb") as file:
            return part_of(file, only["start"], only["size"])
    sizes = [segment["size"] if isinstance(segment, dict) else segment.size for segment in segments]
    whole = np.empty(sum(sizes), np.uint8)
    for segment, part in zip(segments, np.split(whole, np.cumsum(sizes[:-1], dtype=np.int64)), strict=True):
        if not isinstance(segment, dict):
            part[:] = segment
            continue
        with open(segment["file"], "rb") as file:
            file.seek(segment["start"])
            if file.readinto(part.data) != part.size:
                raise OSError(f"{segment['file']} has become shorter")
    return whole.data.toreadonly()
