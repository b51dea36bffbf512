"""The folder `kernel` of a reproducer: what a GPU's vendor asks for."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...bindings.files import write_atomically
from ...lowlevel.errors import UnavailableError, UsageError
from ..backends import Backend
from ..device.agent import Agent
from ..oracle.oracle import Oracle
from ..result import Result
from ..status import FAILURES, Status
from ..text import printable
from .capture import APIS, Capture, capture, shaders_of
from .opinions import Opinion, Panel, worst_sample
from .recording import GLES, OPENCL, Recording
from .replay import NATIVE, ReplayDriver, player_on

FOLDER = "kernel"
OURS = re.compile(
    r"README\.md|launch\.txt|repeat\.c|kernel_\d+\.(cl|glsl)|options_\d+\.txt|shader_\d+\.spv"
    r"|(memory|expected|tolerance)_\d+\.bin"
)
_TITLES = {OPENCL: "OpenCL", GLES: "OpenGL ES 3.1"}
_MOST_LAYOUTS, _MOST_LAUNCHES = 3, 8  # to try, in narrowing


def write_kernel(folder: Path, agent: Agent, spec: Backend, oracle: Oracle, seen: Result) -> str | None:
    """`seen` is the result of the oracle's model. Returns why there is no kernel, if there should be one."""
    if seen.status not in FAILURES or spec.name not in (*APIS, "webgpu"):
        return None
    try:
        files = (_kernel_files if spec.name in APIS else _shader_files)(agent, spec, oracle, seen)
    except (UnavailableError, UsageError) as error:
        return f"the reproducer has no kernel: {error}"
    for name, data in files.items():
        write_atomically(folder / FOLDER / name, data)
    return None


def _shader_files(agent: Agent, spec: Backend, oracle: Oracle, seen: Result) -> dict[str, bytes]:
    if not (shaders := shaders_of(agent, spec, oracle, worst_sample(seen))):
        raise UnavailableError("the backend gave Vulkan no shader for it")
    readme = (
        "# The shaders of a liteprobe reproducer\n\nThe SPIR-V that the backend gave Vulkan for "
        "../model.tflite, in that order. `spirv-dis` shows it as text.\n"
    )
    return {"README.md": readme.encode(), **{f"shader_{n}.spv": data for n, data in enumerate(shaders)}}


def _kernel_files(agent: Agent, spec: Backend, oracle: Oracle, seen: Result) -> dict[str, bytes]:
    captured = capture(agent, spec, oracle, worst_sample(seen))
    recording = captured.recording
    with Panel(agent.device, recording, agent.timeout) as panel:
        home = panel.sanitized() if seen.sanitizer else panel.at_home()
        if home is None or home.status not in FAILURES or home.device is None:
            raise UnavailableError("its kernels don't go wrong when they are replayed alone")
        opinions = () if seen.sanitizer else panel.opinions(home.device)
        if good := next((each for each in opinions if each.replayed.status == Status.PASS), None):
            recording = _narrowed(captured, good, agent)
    program = (NATIVE / f"{recording.api}.c").read_text()
    program = program.replace('#include "script.h"\n', (NATIVE / "script.h").read_text())
    readme = _readme(recording, spec, home.status, good, bool(seen.sanitizer))
    return {"README.md": readme.encode(), "repeat.c": program.encode(), **recording.files()}


def _narrowed(captured: Capture, good: Opinion, agent: Agent) -> Recording:
    """The fewest launches that are still wrong at home, and right on the good driver."""
    recording, files = captured.recording, captured.recording.files()

    with player_on(agent.device, recording.api, files, agent.timeout) as home:

        def shows(fewer: Recording) -> bool:
            with contextlib.suppress(KeyError, UsageError):  # they leave out a memory that is compared
                good.player.shell.write(fewer.files())
                home.shell.write(fewer.files())
                is_right = good.player.play(good.driver).status == Status.PASS
                return is_right and home.play(ReplayDriver()).status in FAILURES
            return False

        for _ in range(_MOST_LAUNCHES):
            if not (fewer := next(filter(shows, _shorter(recording, captured)), None)):
                break
            recording = fewer
    return recording


def _shorter(recording: Recording, captured: Capture) -> Iterator[Recording]:
    """Without the first launch, whose result was captured; or the last, if that only changes the layout."""
    launches = recording.launches
    if len(launches) > 1:
        yield replace(recording, launches=launches[1:])
    if len(launches) > 1 and len(captured.outputs) == 1:
        for place in islice(captured.outputs[0].places(launches[-2], sliced=True), _MOST_LAYOUTS):
            yield replace(recording, launches=launches[:-1], expected=[place])


def _readme(recording: Recording, spec: str, status: Status, good: Opinion | None, sanitized: bool) -> str:
    count = len(recording.launches)
    sections = [
        "# The kernel of a liteprobe reproducer",
        f"{'This launch is' if count == 1 else f'These {count} launches are'} from `{spec}` on "
        f"{recording.device}, where the result is `{status}`."
        + (f" On {good.name} it is right." if good else ""),
        f"To repeat it with only {_TITLES[recording.api]}, in this folder:",
        f"    cc repeat.c -o repeat -ldl && {'oclgrind --data-races ' * sanitized}./repeat",
        "It exits with 0 if the result is right. `--list` prints the devices, `--device NAME` takes one, and "
        f"`--no-optimize` turns the optimizer off. "
        f"`liteprobe replay .{' --sanitize' * sanitized}` does the same.",
        "| File | Content |\n|---|---|\n"
        "| launch.txt | the memories, arguments and work sizes, as repeat.c explains |\n"
        "| kernel_N, options_N | a source and its options. Some may only convert a layout |\n"
        "| memory_N.bin | what memory N held before its first launch |\n"
        "| expected_N.bin, tolerance_N.bin | in float64: what each element of memory N should become, "
        "and how far it may be from that. They come from the model, and from no driver |",
    ]
    return "\n\n".join("\n".join(map(printable, section.splitlines())) for section in sections) + "\n"
