"""Compiles a model for an environment, and lets the caller choose how its inputs and outputs are held."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...bindings.files import write_atomically
from ..errors import ModelError, UsageError, writing
from ..gl.context import GlContext
from ..model import Model
from ..model.graph import Array
from . import serialization
from .cache import CacheEntry
from .compiler.plan import Plan, Port
from .environment import ClEnvironment
from .executor import ClExecutor
from .inference import ClInference, item_at
from .objects import ObjectDef, TensorDef
from .options import ClOptions, choose_target
from .planning import Planner
from .serialization import Built
from .ties import TieSite, choose_tie
from .tuning import tune


class ClBuilder:
    """Raises `UnsupportedError` for a model that it has no kernels for.

    `precision` and `storage` are those really used, and `notes` says why if they aren't those asked for.
    Each input and output starts as a dense OpenCL buffer of its own type, which the runner allocates.
    """

    def __init__(
        self,
        environment: ClEnvironment,
        model: Model | bytes | str | os.PathLike[str],
        options: ClOptions | None = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._enter(environment, cache_dir)
        options, loaded = options or ClOptions(), Model.load(model)
        target, notes = choose_target(environment.device, options, environment.context.image_types)
        planner = Planner(self._group_limits, self._run_once, environment.device)
        plan = planner.plan(loaded, target, notes)
        storage = "texture" if target.max_image else "buffer"
        self._take(
            Built(plan, environment.device.identity, target.precision, storage, options.usage, (*notes,))
        )

    @classmethod
    def restore(cls, environment: ClEnvironment, source: bytes | str | os.PathLike[str]) -> ClBuilder:
        """From what `serialize` gave or `save` wrote. That is native code, so restore only what you trust."""
        builder = cls.__new__(cls)
        builder._enter(environment, None)
        if isinstance(source, bytes | bytearray | memoryview):
            name, data = "the serialized model", bytes(source)
        else:
            name = os.fspath(source)
            if not os.path.isfile(name):
                raise ModelError(f"{name} is not a file")
            try:
                data = Path(name).read_bytes()
            except OSError as error:
                raise ModelError(f"{name}: {error.strerror}") from None
        built, entry = serialization.decode(data, name)
        if built.device != environment.device.identity:
            raise ModelError(
                f"{name} was built for {built.device}, not {environment.device.identity}: "
                "serialize it again from the .tflite file"
            )
        environment.programs.add(entry)
        builder._take(built)
        return builder

    @property
    def inputs(self) -> list[TensorDef]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorDef]:
        return list(self._outputs)

    def define_input(self, index: int, definition: ObjectDef) -> None:
        """Raises `UnsupportedError` if no tie can serve the definition."""
        self._inputs[index] = self._defined(item_at(self._inputs, index, "input"), definition)

    def define_output(self, index: int, definition: ObjectDef) -> None:
        self._outputs[index] = self._defined(item_at(self._outputs, index, "output"), definition)

    def build(self) -> ClInference:
        """A runner with memory of its own. A builder can build any number."""
        with ExitStack() as stack:
            executor = stack.enter_context(self.executor())
            ties = []
            for port, tensor in enumerate((*self._inputs, *self._outputs)):
                site = TieSite(self.environment, executor, port, self.gl, self._cache_dir, self.notes)
                ties.append(choose_tie(tensor, self.environment, self.gl)(site, tensor))
                stack.callback(ties[-1].close)
            stack.pop_all()
        return ClInference(self.environment, executor, ties)

    def executor(self) -> ClExecutor:
        """The kernels and their memory, without ties."""
        return self._start()[0]

    def serialize(self) -> bytes:
        """The compiled and tuned model with its weights, for this device and driver."""
        executor, entry = self._start()
        executor.close()
        self.environment.programs.binary(entry)
        return serialization.encode(self._built, entry)

    def save(self, path: str | os.PathLike[str]) -> None:
        data = self.serialize()
        with writing(path):
            write_atomically(path, data)

    def _enter(self, environment: ClEnvironment, cache_dir: str | os.PathLike[str] | None) -> None:
        if not isinstance(environment, ClEnvironment):
            raise UsageError(f"a builder needs a ClEnvironment, not {type(environment).__name__}")
        environment.check_open()
        self.environment = environment
        self.gl: GlContext | None = environment.gl  # the context that SSBOs belong to
        self.notes: list[str] = []
        self._cache_dir = environment.cache_dir if cache_dir is None else Path(cache_dir)

    def _take(self, built: Built) -> None:
        self._built, self.plan = built, built.plan
        self.precision, self.storage = built.precision, built.storage
        self.notes += built.notes
        self._inputs, self._outputs = self._tensors(built.plan.inputs), self._tensors(built.plan.outputs)

    def _tensors(self, ports: Sequence[Port]) -> list[TensorDef]:
        limit = self.environment.device.max_image
        return [
            TensorDef(p.name, p.shape, p.dtype, p.quantization, ObjectDef(dtype=p.dtype), limit)
            for p in ports
        ]

    def _defined(self, tensor: TensorDef, definition: ObjectDef) -> TensorDef:
        if not isinstance(definition, ObjectDef):
            raise UsageError(f"a definition is an ObjectDef, not {type(definition).__name__}")
        tensor = replace(tensor, object=definition)
        choose_tie(tensor, self.environment, self.gl)
        return tensor

    def _group_limits(self, plan: Plan, kernels: Sequence[str]) -> list[int]:
        programs, limits = self.environment.programs, []
        program, entry = programs.get(plan.source, self._cache_dir, self.notes)
        for name in kernels:
            with program.kernel(name) as kernel:
                limits.append(kernel.max_work_group)
        allowed = dict(zip(kernels, limits, strict=True))
        if any(0 < allowed.get(step.kernel, 0) < step.group for step in plan.launches):
            programs.save(entry, self._cache_dir, self.notes)  # it will never run, which would save it
        return limits

    def _start(self) -> tuple[ClExecutor, CacheEntry]:
        self.environment.check_open()
        programs, usage = self.environment.programs, self._built.usage
        program, entry = programs.get(self.plan.source, self._cache_dir, self.notes)
        with ExitStack() as stack:
            executor = stack.enter_context(ClExecutor(self.environment, self.plan, program))
            if usage not in entry.tuning:
                # Drivers put off compiling and allocating until a first run. Their errors belong here.
                executor.enqueue()
                executor.queue.finish()
                entry.tuning[usage] = tune(executor, usage)
            executor.set_groups(entry.tuning[usage])
            executor.reset()
            programs.save(entry, self._cache_dir, self.notes)
            stack.pop_all()
        return executor, entry

    def _run_once(self, plan: Plan) -> list[Array]:
        environment = self.environment
        program, entry = environment.programs.get(plan.source, self._cache_dir, self.notes)
        with ClExecutor(environment, plan, program) as executor:
            results = executor.infer([])
        environment.programs.save(entry, self._cache_dir, self.notes)
        return results
