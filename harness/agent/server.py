"""What runs inside a worker: the request loop, and the model that it holds open."""

from __future__ import annotations

import os
import resource
import signal
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from ...lowlevel.errors import LiteprobeError, MisuseError, UnavailableError, UnsupportedError, UsageError
from ...lowlevel.model import Model
from ...lowlevel.model.graph import Array
from ...lowlevel.runners import Runner, RunnerInfo, open_runner

_STATUSES = {UnsupportedError: "unsupported", UnavailableError: "unavailable", UsageError: "usage"}
_open: list[Runner] = []


def open_model(model: Model, spec: str) -> RunnerInfo:
    close_model()
    _open.append(open_runner(model, spec))
    return _open[0].info


def run_model(inputs: list[Array]) -> list[Array]:
    if not _open:
        raise MisuseError("no model is open in this worker")
    runner = _open[0]
    if runner.model.stateful:
        runner.reset()
    runner.poison()
    return runner.infer(inputs)


def close_model() -> None:
    while _open:
        _open.pop().close()


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    connection.send("ready")
    while True:
        connection.send(_answer(connection))


def _answer(connection: Connection) -> tuple[str, Any]:
    try:
        function, arguments = connection.recv()
        return "ok", function(*arguments)
    except EOFError:
        os._exit(0)
    except LiteprobeError as error:
        return next((name for kind, name in _STATUSES.items() if isinstance(error, kind)), "error"), str(
            error
        )
    except Exception as error:
        traceback.print_exc()
        return "error", f"{type(error).__name__}: {error}"


def _end_with_parent() -> None:
    """Standard input ends when the parent does, even by SIGKILL and while a driver hangs here."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)
