"""A subject's oracle, shared by the jobs of all its backends."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence

from ...lowlevel.errors import ClosedError
from ...lowlevel.model.graph import NUMERIC_TYPES
from ..backends import Backend
from ..cache import DiskCache
from ..device.agent import Agent
from ..inputs.subjects import InputOptions, Subject
from .computed import Sampling, compute_oracle
from .cpu import CpuReference
from .decoding import DecodingReference
from .oracle import NoReference, Oracle
from .shipped import ShippedOracle


class Expectations:
    """Made once, on first use. It owns `agent`, where `cpu` runs, and `golden`, which stands in if given."""

    def __init__(
        self, subject: Subject, options: InputOptions, agent: Agent, golden: Oracle | None = None
    ) -> None:
        self.subject, self.options, self.cpu = subject, options, CpuReference(agent)
        self._agent, self._oracle = agent, golden
        self._error: Exception | None = None
        self._foreseen: str | None = None
        self._is_shared = True
        self._making, self._started = threading.Lock(), False
        self.decoding: DecodingReference | None = None
        if subject.decoder is not None:
            tolerances = options.rtol, options.atol
            self.decoding = DecodingReference(subject.decoder, int(options.seed), tolerances, self.cpu)

    def foresee(self, backends: Sequence[Backend]) -> None:
        """Takes the backends that will be examined. A GPU may refuse the model, or lower its precision."""
        self._is_shared = len(backends) > 1
        if any(backend.name == "xnnpack" for backend in backends):
            self._foreseen = "fp32"

    def start(self) -> None:
        """Begins the work in the background, while the backends compile."""

        def make() -> None:
            with contextlib.suppress(Exception):  # `oracle` raises it again for each caller
                self.oracle()

        if not self._started:
            self._started = True
            threading.Thread(target=make, daemon=True).start()

    def oracle(self) -> Oracle:
        with self._making:
            if self._oracle is None and self._error is None:
                try:
                    self._oracle = self._make()
                except Exception as error:
                    self._error = error
            if self._oracle is None:
                raise self._error or ClosedError("the oracle is closed")
            return self._oracle

    def close(self) -> None:
        self._error = self._error or ClosedError("the oracle is closed")
        self._agent.close()
        for held in (self._oracle, self.decoding):
            if held is not None:
                held.close()

    def wait(self) -> None:
        """Until no work is under way: the next model's reference may need all of the memory."""
        with self._making:
            pass

    def __enter__(self) -> Expectations:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _make(self) -> Oracle:
        subject, options, model = self.subject, self.options, self.subject.model
        for value in (*model.inputs, *model.outputs):
            if value.dtype not in NUMERIC_TYPES:
                raise NoReference(f"{value.name!r} is a {value.dtype} tensor")
        sampling = Sampling(
            options.samples,
            int(options.seed),
            subject.given,
            subject.ranges,
            options.rtol,
            options.atol,
            subject.dataset,
            1 if subject.is_decoded else options.steps,
        )
        oracle = compute_oracle(model, sampling, self.cpu, DiskCache.usual(), self._foreseen, self._is_shared)
        return oracle if self.subject.precompiled is None else ShippedOracle(oracle, self.cpu)
