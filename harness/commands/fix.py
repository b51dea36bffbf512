"""`fix`: rewrites a model until the backends run it whole and right, and proves it equal."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...bindings.files import write_atomically
from ...lowlevel.errors import UsageError, writing
from ...lowlevel.model import Model
from ...lowlevel.model.format import bundles
from ...lowlevel.model.graph import Array
from ..fixing import account
from ..fixing.entries import EntryPoint
from ..fixing.proof import Proof
from ..fixing.repair import Repair
from ..inputs.datasets import Dataset, Ports
from ..inputs.models import ModelSource, load_models
from ..inputs.subjects import Subject, load_subjects
from ..jobs.runner import Batch, Job, JobRunner
from ..options import Options
from ..oracle.cpu import CpuReference
from ..oracle.golden import load_golden
from ..oracle.memory import check_memory
from ..places import check_apart, check_output
from ..reports.kinds import FileKind
from ..result import AppliedRewrite, Report, Result, file_of
from ..status import Status


@dataclass
class FixRequest:
    """`bundle` is set where `out` is to be that bundle, with the fixed models in it."""

    models: dict[Model, list[Subject]]
    out: str
    bundle: str | None
    fixed: dict[Model, Model] = field(default_factory=dict)

    @classmethod
    def of(cls, source: ModelSource, out: str, options: Options) -> FixRequest:
        """Raises `UsageError` for all that can be found wrong before the work starts."""
        if not options.backends:
            raise UsageError("fix needs the backends that the model must run on, such as -b litert-gpu")
        if len(options.remotes) > 1:
            raise UsageError(
                "fix works round the faults of one device: give one --on, and fix its output again"
            )
        path = file_of(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
        if path is not None and os.path.isdir(path):
            raise UsageError(f"{path} is a folder: fix takes one model or bundle")
        models = load_models(source)
        subjects, by_name = load_subjects(list(models), options), {model.name: model for model in models}
        is_model = Path(out).suffix.lower() in bundles.MODEL_SUFFIXES and len(models) == 1
        bundle = path if path is not None and bundles.is_bundle(path) and not is_model else None
        if bundle is not None:
            bundles.check_writable(bundle, out)
        check_apart([out], [path, *options.files])
        check_output(out, FileKind.MODEL if bundle is None else FileKind.BUNDLE)
        grouped: dict[Model, list[Subject]] = {}
        for subject in subjects:
            check_memory(subject.model)
            grouped.setdefault(by_name[subject.model.name], []).append(subject)
        if options.golden is not None and (len(subjects) > 1 or options.inputs or options.ranges):
            raise UsageError("a golden holds the inputs of one model and signature: give it no others")
        return cls(grouped, out, bundle)

    def member(self, model: Model) -> str | None:
        return model.name.removeprefix(f"{self.bundle}{bundles.SEPARATOR}") if self.bundle else None

    def write(self) -> None:
        if self.bundle is None:
            data = bytes(next(iter(self.fixed.values())).data)
        else:
            changed = {
                self.member(old) or "": bytes(new.data) for old, new in self.fixed.items() if new is not old
            }
            data = bundles.with_models(self.bundle, changed)
        with writing(self.out):
            write_atomically(self.out, data)


def fix_models(runner: JobRunner, request: FixRequest) -> Report:
    rewrites: list[AppliedRewrite] = []
    notes: list[str] = []
    proofs: list[Proof] = []

    def work() -> Iterator[Result]:
        found: list[Result] = []
        for source, subjects in request.models.items():
            with ExitStack() as stack:
                entries = [_entry_point(runner, source, subject, stack) for subject in subjects]
                repair = stack.enter_context(Repair(runner, source, entries))
                first = repair.check_source()
                if any(checked.result.status == Status.UNAVAILABLE for checked in first.checks.values()):
                    notes.append(f"{request.out} was not written, since a backend is missing")
                    yield from (checked.result for checked in first.checks.values())
                    return
                best, member = repair.improve(first), request.member(source)
                request.fixed[source] = best.model
                name = request.out if member is None else f"{request.out}{bundles.SEPARATOR}{member}"
                found += account.results(runner, repair.latencies, first, best, name)
                rewrites.extend(account.rewrites(best, member))
                notes.extend(account.notes(source, best))
                proofs.extend(best.proofs)
        request.write()
        yield from found

    job = Job(next(iter(request.models)).name, runner.options.backends, work)
    report = runner.report(runner.run([Batch("fix", [job])]))
    report.notes += notes
    report.rewrites = rewrites if len(request.fixed) == len(request.models) and not runner.errors else None
    report.proved_in_float64 = bool(proofs) and all(each.in_float64 for each in proofs)
    return report


class _Recorded(Dataset):
    """A golden's inputs fit as they are, and may hold a mask's infinities."""

    def read(self, sample: int, notes: list[str] | None = None) -> dict[int, Array]:
        return {position: np.asarray(array) for position, (_, array) in enumerate(self.rows[sample])}


def _entry_point(runner: JobRunner, source: Model, subject: Subject, stack: ExitStack) -> EntryPoint:
    options, signatures = runner.options, subject.model.signatures
    subgraph = source.signatures[next(iter(signatures))].subgraph if signatures else 0
    graph = source.graphs[subgraph]
    ports = Ports(subject.model)
    is_shaped = any(key is None or ports.position(key) is not None for key, _ in options.shapes)
    if options.golden is not None:  # its tolerances are for the source's ops, so only its inputs are of use
        with (
            runner.host_agent() as host,
            load_golden(options.golden, subject.model, CpuReference(host)) as golden,
        ):
            rows = [list(enumerate(golden.inputs(sample))) for sample in range(len(golden))]
        names = [f"sample {number} of {os.fspath(options.golden)}" for number in range(len(rows))]
        dataset = _Recorded(ports, subject.model.inputs, rows, names, {})
        subject = replace(subject, dataset=dataset, given=dataset.read(0))
    is_dynamic = any(graph.values[index].dynamic_axes for index in graph.inputs)
    return EntryPoint(subgraph, stack.enter_context(runner.expectations(subject)), is_shaped and is_dynamic)
