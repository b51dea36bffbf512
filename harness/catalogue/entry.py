"""All that is known of one refusal or fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.identity import family_of
from ...lowlevel.model import Graph
from ...lowlevel.model.graph import Array
from ...lowlevel.runners.spec import split
from ..device.device import presented_as
from ..hazards import Hazard
from ..result import Result
from ..status import Blame, Status
from .releases import outcomes_of
from .suspect import Suspect

GL, WEBGPU, OPENCL = ("gl",), ("webgpu",), ("litert-gpu",)
LITERT = (*WEBGPU, *OPENCL)  # two back ends of one accelerator
GPUS = (*GL, *LITERT)
OTHER_GPUS = "other"  # stands for a family, where the GPU is of none that phones have

Matcher = Callable[[Suspect], object]
_Decorator = Callable[[Matcher], Matcher]


class Kind(Enum):
    REFUSAL = "refusal"
    WRONG = "wrong"
    CRASH = "crash"
    ERROR = "error"


STATUS_OF = {
    Kind.REFUSAL: Status.UNSUPPORTED,
    Kind.WRONG: Status.FAIL,
    Kind.CRASH: Status.CRASH,
    Kind.ERROR: Status.ERROR,
}
# NVIDIA's driver ends the queue after a write outside an image, and the next call gets that code.
QUEUE_LOST = "clEnqueueMapBuffer failed with: -36"


@dataclass(frozen=True)
class Entry:
    id: str
    kind: Kind
    backends: tuple[str, ...]
    releases: tuple[str, ...]  # of the pinned packages in which it was seen
    case: str  # of the sweep, after "ops/"
    description: str
    matcher: Matcher
    ops: tuple[str, ...]  # none stands for any
    gives_nan: bool = False
    families: tuple[str, ...] = ()  # of GPUs, whose kernels have it; none stands for all
    needs_half: bool = False  # whether it shows only where tensors are fp16
    hazard: Hazard | None = None  # of a fault that only the sanitizer is sure to show
    driver: str = ""  # a part of a device's name, where the kernel is sound and that driver is to blame
    log: str | None = None  # of a refusal: a pattern in the delegate's own words
    error: str | None = None  # where it can stop a build or a run: a pattern in the words of that `error`
    corrupts_heap: bool = False  # so that it can also crash
    rewrite: str | None = None  # the rule of `fix` that cures it

    @property
    def by_release(self) -> dict[str, Status]:
        """What its case gives on each stock release of LiteRT that was tried."""
        return outcomes_of(self.id, STATUS_OF[self.kind])

    def spec_on(self, backend: str) -> str:
        """The spec with which its case shows it."""
        pairs = [f"as={family}" for family in self.families[:1]] + ["precision=fp16"] * self.needs_half
        return ":".join(filter(None, (backend, ",".join(pairs))))

    def applies_to(self, spec: str, device: str | None = None) -> bool:
        """Not on a release that gets its case right, or refuses what was a fault.

        Without `as` in the spec, or the name of the `device`, the GPU may be of any family.
        """
        name, pairs = split(spec)
        if name not in self.backends or (
            self.needs_half and pairs.get("precision", "fp32").lower() == "fp32"
        ):
            return False
        if self.driver not in (device or ""):
            return False
        if self.families and (gpu := presented_as(spec) or device):
            return (family_of(str(gpu)) or OTHER_GPUS) in self.families
        outcome = self.by_release.get(pairs.get("release", "")) if name in WEBGPU else None
        return outcome not in (Status.PASS, Status.UNSUPPORTED) or outcome == STATUS_OF[self.kind]

    def put_on(self, result: Result) -> Result:
        """The result, as one that this fault explains."""
        return replace(result, known_fault=self.id, blame=Blame.DRIVER if self.driver else result.blame)

    def fits(self, graph: Graph, index: int, inputs: Sequence[Array] = ()) -> bool:
        op = graph.ops[index]
        if not op.outputs or (self.ops and op.name not in self.ops):
            return False
        try:
            return bool(self.matcher(Suspect(graph, op, inputs)))
        except UnsupportedError:  # an operand of another rank, or one that is computed at run time
            return False

    def fitting_ops(self, graph: Graph, inputs: Sequence[Array] = ()) -> list[int]:
        return [index for index in range(len(graph.ops)) if self.fits(graph, index, inputs)]


@dataclass
class Section:
    """The entries of one kind. It decorates a matcher, whose docstring is the entry's description."""

    kind: Kind
    entries: list[Entry] = field(default_factory=list)

    def __call__(self, id: str, backends: tuple[str, ...], case: str, *ops: str, **rest: Any) -> _Decorator:
        packages = ("mediapipe 0.10.35" if name == "gl" else "litert-lm-api 0.18.1" for name in backends)
        releases = rest.pop("releases", tuple(dict.fromkeys(packages)))

        def add(matcher: Matcher) -> Matcher:
            words = " ".join((matcher.__doc__ or "").split()).rstrip(".")
            self.entries.append(Entry(id, self.kind, backends, releases, case, words, matcher, ops, **rest))
            return matcher

        return add
