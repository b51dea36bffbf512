"""`record`: saves a model's inputs, expected outputs and tolerances as a golden."""

from __future__ import annotations

from collections.abc import Iterator

from ..inputs.subjects import Subject
from ..jobs.runner import Batch, Job, JobRunner
from ..oracle.golden import save_golden
from ..parity.coverage import pieces_to_record
from ..result import Report, Result
from ..status import Pieces


def record(runner: JobRunner, subject: Subject, path: str) -> Report:
    """No backend runs, so the report has only notes, and the golden in its environment."""
    expectations, model = runner.expectations(subject), subject.model

    def work() -> Iterator[tuple[dict[str, object], list[str]]]:
        oracle = expectations.oracle()
        wanted = pieces_to_record(oracle, Pieces(runner.options.pieces))
        cut = [index for index in wanted if oracle.interior.piece(index) is not None]
        save_golden(oracle, model, path, cut)
        figures = {"samples": len(oracle), "method": oracle.method, "pieces": len(cut)}
        done = f"wrote {path}: {len(oracle)} samples, {len(cut)} pieces, {oracle.method} tolerances"
        yield {"path": path, "model": model.name, **figures}, [*subject.notes, *oracle.notes, done]

    found = runner.run([Batch("record", [Job(model.name, (), work)], expectations.close)])
    report = runner.report([])
    report.environment["golden"], report.notes = next(
        (x for x in found if not isinstance(x, Result)), ({}, [])
    )
    return report
