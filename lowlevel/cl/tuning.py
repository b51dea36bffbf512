"""Times work-group sizes, for the kernels whose results don't depend on them."""

from __future__ import annotations

from .device import ClDevice
from .executor import ClExecutor, grid
from .queue import ClQueue

# The sizes to try and how often to time each, by usage. GPUs schedule 32 or 64 work items together, so
# the sizes are multiples of that; the quickest of five trials ignores a launch that was interrupted.
_EFFORT = {"single": ((64, 256), 1), "sustained": ((32, 64, 128, 256, 512), 5)}


def effort_for(device: ClDevice, usage: str) -> tuple[tuple[int, ...], int]:
    """None on a CPU driver, where each size costs a compilation, or on a simulator."""
    return ((), 0) if device.type == "cpu" or device.sanitizes else _EFFORT[usage]


def tune(executor: ClExecutor, usage: str) -> dict[str, int]:
    """The quickest size for each tunable kernel."""
    pairs = zip(executor.plan.launches, executor.kernels, strict=True)
    tunable = {launch.kernel: (launch, kernel) for launch, kernel in pairs if launch.tunable}
    sizes, repeats = effort_for(executor.queue.context.device, usage)
    if not tunable or not sizes:
        return {}
    best = {}
    executor.queue.finish()
    with ClQueue(executor.queue.context, profiling=True) as queue:
        for name, (launch, kernel) in tunable.items():
            allowed = [size for size in sizes if size <= kernel.max_work_group] or [kernel.max_work_group]
            trials = [
                (size, queue.launch_with_event(kernel, *grid(launch, size))) for size in allowed * repeats
            ]
            queue.finish()
            best[name] = min(trials, key=lambda trial: trial[1].milliseconds)[0]
    return best
