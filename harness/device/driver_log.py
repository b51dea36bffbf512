"""Tells a driver's failure from a delegate's refusal. Google's delegates report both alike, but log why."""

from __future__ import annotations

import re

from ..status import Status

_REJECTIONS = (
    # OpenCL. The compiler's log follows, and its first error stands for it.
    r"Failed to build program executable(?s:.*?)(?i:error): (?:\S*:\d+:\d+: )?(.+)",
    r"Failed to build program executable - (.+)",
    r"(?:Shader compilation|Program linking) failed: (.+?)(?= TfLiteGpuDelegate |$)",
    r"(CreateComputePipelines failed with \w+)",
)
_NO_STARTS = (
    r"Failed to (?:open OpenCL library|get or create delegate \w+ environment): (?:[A-Z_]+: )?(.+)",
    r"(Failed to create a (?:compute context|command queue) - .+?)(?= TfLiteGpuDelegate |$)",
    r"(Can not open OpenCL library.+?)(?= TfLiteGpuDelegate |$)",
)
# The accelerator gives the status UNKNOWN to an OpenCL call that failed, and others to what it refuses.
_FAILED_CALLS = (r"Failed to create \S+: UNKNOWN: (.+)",)
_LONGEST = 300


def driver_failure(log: str) -> tuple[Status, str] | None:
    """The status and the reason, if the log of a build shows that the driver failed."""
    kinds = (
        (_REJECTIONS, Status.ERROR, "the driver rejects a kernel"),
        (_NO_STARTS, Status.UNAVAILABLE, "the driver can't start"),
        (_FAILED_CALLS, Status.ERROR, "the driver failed while the model was built"),
    )
    for patterns, status, what in kinds:
        for pattern in patterns:
            if found := re.search(pattern, log, re.MULTILINE):
                return status, f"{what}: {found[1].strip()[:_LONGEST]}"
    return None
