"""The words that results are made of. Each is also a `str`, equal to its spelling in a report."""

from __future__ import annotations

from enum import Enum

PRECISIONS = ("fp32", "mixed", "fp16")


class Word(str, Enum):
    """Prints as its value in every Python version, as 3.11's StrEnum does."""

    __str__ = str.__str__
    __repr__ = str.__repr__

    def __format__(self, spec: str) -> str:
        return str.__format__(self, spec)


class Status(Word):
    PASS = "pass"
    FAIL = "fail"
    FLAKY = "flaky"
    CRASH = "crash"
    TIMEOUT = "timeout"
    ERROR = "error"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"
    INCONCLUSIVE = "inconclusive"


WRONG_NUMBERS = (Status.FAIL, Status.FLAKY)
FAILURES = (*WRONG_NUMBERS, Status.CRASH, Status.TIMEOUT, Status.ERROR)


class Method(Word):
    """Where the allowances come from."""

    DERIVED = "derived"
    MIXED = "mixed"  # derived, except for the ops that `cpu` had to supply
    FIXED = "fixed"
    USER = "user"


class Source(Word):
    """Where the expected numbers come from."""

    FLOAT64 = "float64"
    CPU = "cpu"


class Problem(Word):
    """Why a model couldn't be checked at all."""

    USAGE = "usage"  # the model, or what was asked of it
    INTERNAL = "internal"  # a bug in liteprobe


class Diagnosis(Word):
    """The pattern in a wrong output."""

    WRONG_FORM = "wrong shape or type"
    UNWRITTEN = "never written"
    STALE = "stale"
    ZEROS = "all zeros"
    NOT_FINITE = "not finite"
    LAYOUT = "wrong order"
    BATCH = "only batch 0"
    AFFINE = "scale or offset"
    CHANNELS = "some channels"
    BORDER = "border"
    PRECISION = "lower precision"
    LINES = "some rows or columns"
    TOWARD_ZERO = "rounded toward zero"


class Doubt(Word):
    """Why an output that was within tolerance proves nothing."""

    UNKNOWABLE = "unknowable"  # the reference has no number for it
    OVERFLOW = "overflow"
    LOOSE = "loose"  # zeros would pass, since the allowance is too wide
    IDLE = "idle"  # zeros would pass, since it stays near zero
    STEADY = "steady"  # the result of the run before would pass


class Blame(Word):
    """Whose fault a failure is."""

    BACKEND = "backend"
    DRIVER = "driver"  # the backend's kernels are right on another one
    RUNTIME = "runtime"  # TFLite's own kernels
    MODEL = "model"  # its numbers leave the precision's range, or a composite's decomposition is a stub


class Indication(Word):
    """Where the second opinions on a backend's failure point."""

    DRIVER = "driver"
    DELEGATE = "delegate"  # or whatever else makes the kernels
    UNDECIDED = "undecided"


class Pieces(Word):
    """When ops are also checked one by one."""

    AUTO = "auto"  # where the whole model can't show a fault in them
    ALWAYS = "always"
    NEVER = "never"


class Unproved(Word):
    """Why a pass says nothing about an op."""

    UNEXERCISED = "unexercised"  # no input showed that it matters
    WIDE_TOLERANCE = "wide-tolerance"  # as wide as its tensor's range
    NO_REFERENCE = "no-reference"  # the reference has no result for it, or took it from this very backend
    PIECE_CRASHED = "piece-crashed"  # or hung, or ended in an error
    UNCONFIRMED = "unconfirmed"  # it was wrong among other pieces, and that wasn't seen again alone
    WRONG_WHEN_CUT = "wrong-when-cut"  # in a way that the whole model rules out, or that reaches no output
