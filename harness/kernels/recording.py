"""The launches of one run, as read from a trace, and as the files that the C program reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...lowlevel.errors import UnavailableError
from ...lowlevel.model.graph import Array
from ...lowlevel.tflite.emulation import HALF_END

FORMAT, MAGIC, SCRIPT = 1, "liteprobe-kernel", "launch.txt"
OPENCL, GLES = "opencl", "gles"
Words = tuple[str, ...]


@dataclass(frozen=True)
class TraceRecord:
    kind: str
    words: Words
    data: bytes


@dataclass(frozen=True)
class KernelSource:
    text: bytes
    options: Words = ()


@dataclass(frozen=True)
class KernelMemory:
    form: Words  # as in the script. A view's second word is the memory that holds its content
    content: bytes


@dataclass
class KernelLaunch:
    """Memories go by their ids in the trace. One without steps is a build that didn't succeed."""

    source: KernelSource
    steps: list[Words] = field(default_factory=list)
    before: dict[str, KernelMemory] = field(default_factory=dict)
    after: dict[str, KernelMemory] = field(default_factory=dict)
    finished: bool = False


@dataclass(frozen=True)
class ExpectedMemory:
    """A number and a tolerance for each element of a memory, in float64."""

    memory: str
    dtype: str
    numbers: Array
    tolerance: Array


@dataclass(frozen=True)
class Recording:
    api: str
    device: str
    launches: Sequence[KernelLaunch]
    expected: Sequence[ExpectedMemory] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # of the driver's environment

    def files(self) -> dict[str, bytes]:
        files, numbers, sources = dict[str, bytes](), dict[str, str](), dict[KernelSource, int]()
        lines = [f"{MAGIC} {FORMAT} {self.api}", f"captured-on {' '.join(self.device.splitlines())}"]
        lines += [f"setting {name} {value}" for name, value in self.settings.items()]

        def file(name: str, data: bytes) -> str:
            files[name] = data
            return name

        for launch in self.launches:
            lines.append("")
            for key, memory in launch.before.items():
                if key not in numbers:
                    number, form = numbers.setdefault(key, str(len(numbers))), memory.form
                    form = ("view", numbers[form[1]], *form[2:]) if form[0] == "view" else form
                    lines.append(f"memory {number} {file(f'memory_{number}.bin', memory.content)} ")
                    lines[-1] += " ".join(form)
            number_of_source = sources.setdefault(launch.source, len(sources))
            names = [file(*pair) for pair in self._source_files(launch.source, number_of_source)]
            lines.append(" ".join(["program", *names]))
            for step in launch.steps:
                lines.append(" ".join(("use", numbers[step[1]], *step[2:]) if step[0] == "use" else step))
        lines.append("")
        for each in self.expected:
            number = numbers[each.memory]
            arrays = {"expected": each.numbers, "tolerance": each.tolerance}
            names = [file(f"{k}_{number}.bin", np.asarray(v, "<f8").tobytes()) for k, v in arrays.items()]
            lines.append(" ".join(["expect", number, each.dtype, *names]))
        return {**files, SCRIPT: "\n".join([*lines, "end\n"]).encode()}

    def without_option(self, option: str) -> Recording:
        def edited(source: KernelSource) -> KernelSource:
            return replace(source, options=tuple(word for word in source.options if word != option))

        return replace(self, launches=[replace(x, source=edited(x.source)) for x in self.launches])

    def _source_files(self, source: KernelSource, number: int) -> list[tuple[str, bytes]]:
        if self.api == GLES:
            return [(f"kernel_{number}.glsl", source.text)]
        own = source.text.rpartition(HALF_END.encode())[2]
        text = source.text if b"half" in own else own  # without an emulation that it doesn't use
        return [(f"kernel_{number}.cl", text), (f"options_{number}.txt", " ".join(source.options).encode())]


def records_in(trace: bytes) -> Iterator[TraceRecord]:
    """bindings/layer describes the form. A record that a crash has cut short ends it."""
    at = 0
    while (end := trace.find(b"\n", at)) > 0:
        size, kind, *words = trace[at:end].decode(errors="replace").split()
        if (at := end + 1 + int(size)) > len(trace):
            return
        yield TraceRecord(kind, tuple(words), trace[end + 1 : at])


def launches_in(trace: bytes) -> list[KernelLaunch]:
    """With a last one for a build, if the trace ends in that."""
    sources, launches = dict[str, KernelSource](), list[KernelLaunch]()
    current = KernelLaunch(KernelSource(b""), finished=True)
    for record in records_in(trace):
        if record.kind == "program":
            sources[record.words[0]] = KernelSource(record.data, record.words[1:])
            current = KernelLaunch(sources[record.words[0]])
        elif record.kind == "begin" and sources.get(record.words[0], KernelSource(b"")).text:
            launches.append(current := KernelLaunch(sources[record.words[0]]))
        elif record.kind == "memory":
            side = current.after if current.steps else current.before
            side[record.words[0]] = KernelMemory(record.words[1:], record.data)
        elif record.kind == "step":
            current.steps.append(record.words)
        elif record.kind == "done":
            current.finished = True
        else:
            raise UnavailableError("the driver didn't give back a kernel's source or memory")
    is_build = not current.finished and not (launches and launches[-1] is current)
    return [*launches, current] if is_build else launches
