"""Judges a device that rounds toward zero, as OpenCL allows for fp16 and in its embedded profile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...lowlevel.model.graph import Array
from ...lowlevel.runners import RunnerInfo
from ...lowlevel.words import shortened
from ..oracle.oracle import Oracle
from ..reference.formats import IN_FLOATS, TOWARD_ZERO
from ..status import WRONG_NUMBERS, Diagnosis, Status
from .judge import Judge, Verdict
from .output import OutputResult

_RUINOUS = 0.05  # a relative L2 error
_ALLOWED = "the device rounds toward zero, so the tolerances allow for that in each addition"
_HELD_TO_FLOATS = "the backend doesn't quantize activations, so it has the tolerances of a float model"


class DeviceJudge:
    """The usual tolerances are the finer ones, so the device's own apply only where those fail.

    A piece is never `ruined`: only the whole model shows whether a loss matters. `in_floats` says that the
    backend is known not to round the activations of dynamic-range ops.
    """

    def __init__(
        self, oracle: Oracle, info: RunnerInfo, is_piece: bool = False, in_floats: bool = False
    ) -> None:
        self._in_floats = in_floats and oracle.knows_floats and info.precision == "fp32"
        self.precision = info.precision + IN_FLOATS * self._in_floats  # of the usual tolerances
        self._precision, self._is_piece = info.precision, is_piece
        ways = ("", TOWARD_ZERO) if info.precision in info.toward_zero else ("",)
        self._judges = [Judge(oracle, self.precision + way, figures=not is_piece) for way in ways]

    def add(self, sample: int, outputs: Sequence[Array]) -> None:
        for judge in self._judges:
            judge.add(sample, outputs)

    def verdict(self) -> Verdict:
        found = self._by_rounding()
        return (
            replace(found, in_floats=True, notes=(*found.notes, _HELD_TO_FLOATS))
            if self._in_floats
            else found
        )

    def _by_rounding(self) -> Verdict:
        usual = self._judges[0].verdict()
        if len(self._judges) == 1 or usual.status not in WRONG_NUMBERS:
            return usual
        own = self._judges[1].verdict()
        if own.status in WRONG_NUMBERS or self._is_piece or not any(map(_is_ruined, usual.outputs)):
            return replace(own, toward_zero=True, notes=(*own.notes, _ALLOWED))
        cure = "run it at fp32, or with mixed precision" if self._precision == "fp16" else "shorten its sums"
        cause = f"the device rounds toward zero, which is legal, and in this model the losses add up: {cure}"
        outputs = [
            replace(output, diagnosis=Diagnosis.TOWARD_ZERO, reason=f"{figures}; {cause}")
            if _is_ruined(output)
            else allowed
            for output, figures, allowed in zip(usual.outputs, usual.figures, own.outputs, strict=True)
        ]
        first = next(output for output in outputs if output.diagnosis == Diagnosis.TOWARD_ZERO)
        reason = f"output {shortened(first.name)!r}: {first.reason}"
        return replace(own, status=Status.FAIL, reason=reason, outputs=outputs, toward_zero=True)


def _is_ruined(output: OutputResult) -> bool:
    return output.status in WRONG_NUMBERS and (output.relative_l2 is None or output.relative_l2 > _RUINOUS)
