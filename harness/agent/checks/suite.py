"""Runs one check in this process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ....lowlevel.errors import UnavailableError
from . import buffers, contexts, inference, opencl, ordering, textures  # noqa: F401 (each registers checks)
from .probe import CHECKS as CHECKS
from .probe import Fault, Inconclusive, Probe


@dataclass(frozen=True)
class Finding:
    status: Literal["pass", "fail", "inconclusive", "unsupported"]
    reason: str
    device: str | None
    notes: list[str]


def run_check(name: str, backend: str, quick: bool) -> Finding:
    """An error of the driver's propagates."""
    probe = Probe(backend, quick)
    try:
        with probe.stack:
            CHECKS[name].function(probe)
    except Fault as fault:
        return Finding("fail", str(fault), probe.device, probe.notes)
    except Inconclusive as why:
        return Finding("inconclusive", str(why), probe.device, probe.notes)
    except UnavailableError as missing:
        if probe.device is None:
            raise
        # The device is there, and lacks a feature.
        return Finding("unsupported", str(missing), probe.device, probe.notes)
    return Finding("pass", "", probe.device, probe.notes)


def start_with_caches(backend: str, options: Mapping[str, object]) -> dict[str, Any]:
    """One half of the check of cold and warm caches: the device, the outputs, and what is wrong with them."""
    probe = Probe(backend, True)
    with inference.opened(probe, options) as runner:
        try:
            outputs, wrong = inference.verified(runner, inference.sample(probe)), ""
        except Fault as fault:
            outputs, wrong = np.empty(0), str(fault)
    return {"device": probe.device, "outputs": outputs, "fault": wrong}
