"""Errors that a driver logged while it reported success."""

from __future__ import annotations

import re

# As Dawn, Vulkan's layers, Mesa, the GL delegate and OpenCL compilers word them.
_COMPLAINT = re.compile(
    r"validation error|error while parsing|(shader|program) (compil|link)\w* (error|fail)"
    r"|failed to (compile|link|build) (the )?(shader|program|kernel)"
    r"|GL_INVALID_\w+|GL_OUT_OF_MEMORY|device (was )?lost",
    re.IGNORECASE,
)
_LONGEST = 200


def first_complaint(stderr: str) -> str:
    """From where the complaint starts, which leaves out the logger's time and source line."""
    for line in stderr.splitlines():
        if found := _COMPLAINT.search(line):
            return " ".join(line[found.start() :].split())[:_LONGEST]
    return ""
