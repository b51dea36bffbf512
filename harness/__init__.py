"""Checks that backends compute the right thing."""

from typing import TYPE_CHECKING

from .lazy import on_first_use

if TYPE_CHECKING:
    from .assertions import assert_parity
    from .reports.result import Report, Result
    from .run.check import check

__all__ = ["Report", "Result", "assert_parity", "check"]

# So that `liteprobe --help`, an idle pytest plugin and the agent don't pay for the rest.
__getattr__ = on_first_use(
    __name__,
    {
        "Report": ".reports.result",
        "Result": ".reports.result",
        "assert_parity": ".assertions",
        "check": ".run.check",
    },
)
