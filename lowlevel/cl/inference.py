"""A built model whose inputs and outputs are tied to the caller's objects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from ..errors import UsageError
from ..handle import Handle
from . import interop
from .environment import ClEnvironment
from .executor import ClExecutor, drain
from .objects import TensorDef
from .ties import Tie

_ItemT = TypeVar("_ItemT")


def item_at(items: Sequence[_ItemT], index: int, kind: str) -> _ItemT:
    if not (hasattr(index, "__index__") and 0 <= index < len(items)):
        raise UsageError(f"the model has {len(items)} {kind}(s), so there is no {kind} {index!r}")
    return items[index]


class ClInference(Handle):
    """What `ClBuilder.build` gives. Calls from several threads take turns.

    CPU memory and SSBOs are complete when a call returns. For OpenCL objects the work is only enqueued
    on the environment's queue.
    """

    def __init__(self, environment: ClEnvironment, executor: ClExecutor, ties: Sequence[Tie]) -> None:
        super().__init__(executor.queue, partial(drain, executor.turn), (executor,))
        self.environment, self.executor = environment, executor
        self.own(executor)
        for tie in ties:
            self.defer(tie.close)
        count = len(executor.plan.inputs)
        self._inputs, self._outputs = list(ties[:count]), list(ties[count:])
        self._turn = executor.turn

    @property
    def inputs(self) -> list[TensorDef]:
        return [tie.tensor for tie in self._inputs]

    @property
    def outputs(self) -> list[TensorDef]:
        return [tie.tensor for tie in self._outputs]

    @property
    def ties(self) -> list[str]:
        """For each input and then each output: none, one-step, gl-shared or two-step."""
        return [tie.name for tie in (*self._inputs, *self._outputs)]

    def get_input(self, index: int) -> Any:
        """An array, `ClBuffer`, `ClImage` or GL `Buffer`; or whatever was set, or None before that."""
        self.check_open()
        return item_at(self._inputs, index, "input").given

    def get_output(self, index: int) -> Any:
        self.check_open()
        return item_at(self._outputs, index, "output").given

    def set_input(self, index: int, given: Any, *, nbytes: int | None = None) -> None:
        """An array, an OpenCL buffer or image (ours, pyopencl's or a pointer), or an SSBO or its name.

        A buffer that is larger than the defined object needs `nbytes`, the size of the object at its start.
        """
        with self._turn:
            self.check_open()
            item_at(self._inputs, index, "input").set(given, nbytes)

    def set_output(self, index: int, given: Any, *, nbytes: int | None = None) -> None:
        with self._turn:
            self.check_open()
            item_at(self._outputs, index, "output").set(given, nbytes)

    def run(self) -> None:
        """Copies every input in, runs, and copies every output out."""
        self._do(self._inputs, True, self._outputs)

    def copy_input(self, index: int) -> None:
        self._do([item_at(self._inputs, index, "input")], False, [])

    def run_without_copies(self) -> None:
        self._do([], True, [])

    def copy_output(self, index: int) -> None:
        self._do([], False, [item_at(self._outputs, index, "output")])

    def close(self) -> None:
        with self._turn:
            super().close()

    def _do(self, inputs: list[Tie], compute: bool, outputs: list[Tie]) -> None:
        def work() -> None:
            for tie in inputs:
                tie.copy()
            if compute:
                self.executor.enqueue()
            for tie in outputs:
                tie.copy()

        with self._turn:
            self.check_open()
            for tie in (*inputs, *outputs):
                tie.check()
            if compute:
                for tie in (*self._inputs, *self._outputs):
                    if tie.name == "none":
                        tie.check()
                self.executor.check_bindings()
            shared = [tie.shared for tie in (*inputs, *outputs) if tie.shared is not None]
            interop.while_acquired(self.environment, shared, work)
            self.environment.queue.flush()
