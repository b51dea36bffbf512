"""What a caller asks of a build, and what the device can give."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import UsageError
from ..words import among
from .compiler.plan import DeviceTraits
from .device import ClDevice

USAGES = ("single", "sustained")
PRECISIONS = ("fp32", "mixed", "fp16")  # for precision ranked first, second and third
STORAGES = ("buffer", "texture")
# What follows each first priority when the others are "auto".
_FOLLOWERS = {
    "latency": ("memory", "precision"),
    "memory": ("precision", "latency"),
    "precision": ("latency", "memory"),
}


@dataclass(frozen=True)
class ClOptions:
    """`priorities` ranks latency, memory and precision; those left out or "auto" are filled in.

    `precision` and `storage` override what the priorities imply. "single" usage builds simpler
    kernels and tunes briefly, and "sustained" usage takes fewer launches.
    """

    priorities: tuple[str, ...] = ("precision",)
    usage: str = "sustained"
    precision: str | None = None
    storage: str | None = None

    def __post_init__(self) -> None:
        check_word("usage", self.usage, USAGES)
        check_word("precision", self.precision or "fp32", PRECISIONS)
        check_word("storage", self.storage or "buffer", STORAGES)
        if isinstance(self.priorities, str) or not 1 <= len(self.priorities) <= 3:
            raise UsageError(f"priorities is a tuple of one to three words, not {self.priorities!r}")
        for priority in self.priorities:
            check_word("priority", priority, (*_FOLLOWERS, "auto"))
        chosen = [priority for priority in self.priorities if priority != "auto"]
        if self.priorities[0] == "auto":
            raise UsageError("the first priority can't be auto: choose latency, memory or precision")
        if len(set(chosen)) < len(chosen):
            raise UsageError(f"the priorities {self.priorities} name one goal twice")
        if list(self.priorities[: len(chosen)]) != chosen:
            raise UsageError("a third priority needs a second one")

    @property
    def ranking(self) -> tuple[str, ...]:
        """All three priorities, with no "auto" left."""
        chosen = [priority for priority in self.priorities if priority != "auto"]
        return tuple(dict.fromkeys([*chosen, *_FOLLOWERS[chosen[0]]]))


def check_word(what: str, word: object, known: tuple[str, ...]) -> None:
    if word not in known:
        raise UsageError(f"unknown {what} {word!r}{among(str(word), known)}")


def choose_target(
    device: ClDevice, options: ClOptions, image_types: frozenset[str] = frozenset()
) -> tuple[DeviceTraits, list[str]]:
    """The compiler's target, and a note for each fall-back."""
    ranking, notes = options.ranking, []
    precision = options.precision or PRECISIONS[ranking.index("precision")]
    if precision == "fp16" and "cl_khr_fp16" not in device.extensions:
        precision = "mixed"
        notes.append(
            "the device lacks cl_khr_fp16, so tensors are stored in fp16 but computed in fp32 (mixed)"
        )
    # Buffers are the smallest storage everywhere, and the fastest except on Adreno, which caches only images.
    images_pay = "adreno" in device.name.lower() and ranking.index("latency") < ranking.index("memory")
    images = options.storage == "texture" if options.storage else images_pay
    needed = {"float32"} if precision == "fp32" else {"float32", "float16"}
    if images and (missing := needed - image_types):
        images = False
        notes.append(
            f"the device has no RGBA images of {' or '.join(sorted(missing))}, so tensors are buffers"
        )
    target = DeviceTraits(
        serial=device.type == "cpu" and device.vector_width > 1,
        compute_units=device.compute_units,
        vector_width=device.vector_width,
        max_work_group=device.max_work_group,
        local_memory=device.local_memory,
        precision=precision,
        side_by_side=options.usage == "sustained",
        max_image=device.max_image if images else None,
        ptx=device.ptx,
        shares_memory=not device.sanitizes,
    )
    return target, notes
