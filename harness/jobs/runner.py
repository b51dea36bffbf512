"""The job runner: the one scheduler behind every command. It never loses a result that was finished."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ...lowlevel.runners.spec import split
from ..agent.machine import environment
from ..device.agent import Agent, Cancelled, Stopped
from ..device.agents import agent_on
from ..device.device import Device, DeviceError
from ..options import RunOptions
from ..oracle.fingerprint import fingerprint
from ..problems import explain
from ..result import Report, Result
from ..status import Status
from .journal import Journal

Progress: TypeAlias = Callable[[Result], object]

_TIDYING_SECONDS = 3  # for the jobs of a run that is cut short to remove their temporary files


@dataclass(frozen=True)
class Job:
    """Work on a thread of its own, which gives a result for `model` on each of `backends`."""

    model: str
    backends: tuple[str, ...]
    work: Callable[[], Iterable[Result]]
    signature: str | None = None


@dataclass(frozen=True)
class Batch:
    """Jobs that share something, such as a model's oracle, which `close` frees. `key` is unique in a run."""

    key: str
    jobs: Sequence[Job]
    close: Callable[[], object] = lambda: None


@dataclass(eq=False)
class _Entry:
    batch: Batch
    job: Job
    results: list[Result] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.batch.key} on {' '.join(self.job.backends)}"


@dataclass(frozen=True)
class _Done:
    error: BaseException | None


class JobRunner:
    """Use it in a `with` block, and make the report inside.

    Whatever cuts a run short (Ctrl-C, `cut`, a lost device) makes `run` return with what there is, and is
    raised when the block ends. An error in one job becomes that job's result, and is listed in `errors`.
    """

    def __init__(self, options: RunOptions | None = None, progress: Progress = lambda result: None) -> None:
        self.options, self.progress = options or RunOptions(), progress
        self.tell: Callable[[str], object] = lambda news: None  # for a long job, from any thread
        self.cause: BaseException | None = None  # of being cut short
        self.errors: list[Exception] = []
        self.journal: Journal | None = None
        self.recalled = 0  # jobs whose results came from it
        self._events: queue.SimpleQueue[tuple[_Entry, Result | _Done] | None] = queue.SimpleQueue()
        self._threads: dict[_Entry, threading.Thread] = {}
        self._lock, self._closed = threading.Lock(), False
        self._agents: set[Agent] = set()
        self._idle: dict[str, list[Agent]] = {}

    def keep_journal(self, backends: Sequence[str], *command: object) -> None:
        """`command` is all else that the results depend on. Only a run with the same finds this journal."""
        options = self.options
        specs = [split(spec) for spec in backends]  # so that a library named in one counts as a file
        rules = (
            options.timeout,
            options.require_full_delegation,
            options.device.libraries,
            options.device.target,
            options.device.native,
        )
        named = [*options.device.libraries.values(), *(pairs["lib"] for _, pairs in specs if "lib" in pairs)]
        try:
            software = options.device.software_stamp(named)
            self.journal = Journal(
                fingerprint(command, specs, rules, environment(), software), options.resume
            )
            for backend in backends:
                self._forget_other_drivers(self.journal, backend)
        except DeviceError as error:
            self.cut(error)

    def _forget_other_drivers(self, journal: Journal, backend: str) -> None:
        """A driver's own name and version tell of changes that no file shows."""
        if not any(result.device for result in journal.results_on(backend)):
            return
        try:
            with self.agent_for(backend) as agent:
                device = agent.describe(backend)
        except Stopped:
            device = None
        # The check of interop names a second device, after " with ".
        names = {result.device for result in journal.results_on(backend) if result.device}
        if device is None or not all(name == device or name.startswith(f"{device} with ") for name in names):
            journal.forget(backend)

    def run(self, batches: Iterable[Batch], abreast: int = 1) -> list[Result]:
        """The results, in the jobs' order. At most `abreast` batches are open at a time.

        `batches` is read, and `progress` is called, on this thread.
        """
        entries: list[_Entry] = []
        try:
            self._schedule(iter(batches), abreast, entries)
        except (KeyboardInterrupt, Exception) as error:
            self.cut(error)
        if self.cause is not None:
            self.close_agents()
        return [result for entry in entries for result in entry.results]

    def cut(self, cause: BaseException) -> None:
        """Ends the run early. A signal handler may call it."""
        self.cause = self.cause or cause
        self._events.put(None)

    def report(self, results: list[Result], required: tuple[str, ...]) -> Report:
        return Report(results, required, dict(self.options.device.environment), complete=self.cause is None)

    def new_agent(self, device: Device | None = None) -> Agent:
        """By default on the run's device. It ends with the run, if its user hasn't closed it before."""
        agent = agent_on(device or self.options.device, self.options.timeout)
        with self._lock:
            if self._closed:
                raise Cancelled("the run has ended")
            self._agents = {other for other in self._agents if not other.closed} | {agent}
        return agent

    def host_agent(self) -> Agent:
        """For the reference, which stays on this machine."""
        return self.new_agent(Device() if self.options.device.target else None)

    @contextlib.contextmanager
    def agent_for(self, backend: str) -> Iterator[Agent]:
        """An agent that runs only this backend, and is used again by later jobs."""
        with self._lock:
            idle = self._idle.setdefault(backend, [])
            agent = idle.pop() if idle else None
        agent = agent or self.new_agent()
        try:
            yield agent
        finally:
            with self._lock:
                idle.append(agent)

    def retire_agents(self) -> None:
        """Ends the idle agents, which may hold a device."""
        with self._lock:
            idle, self._idle = self._idle, {}
        for agents in idle.values():
            for agent in agents:
                agent.close()

    def __enter__(self) -> JobRunner:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.close(keep_journal=kind is not None or self.cause is not None)
        if kind is None and self.cause is not None:
            raise self.cause

    def close(self, keep_journal: bool) -> None:
        self.close_agents()
        deadline = time.monotonic() + _TIDYING_SECONDS
        for entry, thread in self._threads.items():
            thread.join(max(deadline - time.monotonic(), 0))
            entry.batch.close()
        if self.journal is not None:
            self.journal.close(keep_journal)

    def _schedule(self, batches: Iterator[Batch], abreast: int, entries: list[_Entry]) -> None:
        waiting: deque[_Entry] = deque()
        unfinished: dict[str, int] = {}  # jobs, by batch
        while self.cause is None:
            if len(unfinished) < abreast and (batch := next(batches, None)) is not None:
                added = [_Entry(batch, job) for job in batch.jobs]
                entries += added
                if fresh := [entry for entry in added if not self._recall(entry)]:
                    waiting += fresh
                    unfinished[batch.key] = len(fresh)
                else:
                    batch.close()
            elif waiting and len(self._threads) < self.options.threads:
                self._start(waiting.popleft())
            elif not self._threads:
                return
            elif (event := self._events.get()) is not None and self._take(*event):
                batch = event[0].batch
                unfinished[batch.key] -= 1
                if not unfinished[batch.key]:
                    del unfinished[batch.key]
                    batch.close()
        while not self._events.empty():  # what was finished just before the cut
            if (event := self._events.get()) is not None:
                self._take(*event)

    def _recall(self, entry: _Entry) -> bool:
        if self.journal is None or entry.key not in self.journal.finished:
            return False
        entry.results = self.journal.finished.pop(entry.key)
        self.recalled += 1
        for result in entry.results:
            self.progress(result)
        return True

    def _start(self, entry: _Entry) -> None:
        def work() -> None:
            try:
                for result in entry.job.work():
                    self._events.put((entry, result))
            except BaseException as error:
                self._events.put((entry, _Done(error)))
            else:
                self._events.put((entry, _Done(None)))

        self._threads[entry] = threading.Thread(target=work, daemon=True)
        self._threads[entry].start()

    def _take(self, entry: _Entry, news: Result | _Done) -> bool:
        """Returns whether the job has ended."""
        if isinstance(news, Result):
            news.on = self.options.device.target
            entry.results.append(news)
            self.progress(news)
            return False
        del self._threads[entry]
        job, error = entry.job, news.error
        if error is None:
            # A missing driver may be there by the time that the run is resumed.
            if self.journal and all(result.status != Status.UNAVAILABLE for result in entry.results):
                self.journal.add(entry.key, entry.results)
        elif isinstance(error, DeviceError | Cancelled) or not (
            isinstance(error, Exception) and job.backends
        ):
            self.cut(error)
        else:
            self.errors.append(error)
            reported = {result.backend for result in entry.results}
            for backend in [name for name in job.backends if name not in reported] or job.backends:
                self._take(entry, _problem_result(job, backend, error))
        return True

    def close_agents(self) -> None:
        with self._lock:
            agents, self._closed = list(self._agents), True
        for agent in agents:
            agent.close()


def _problem_result(job: Job, backend: str, error: Exception) -> Result:
    if os.environ.get("LITEPROBE_DEBUG"):
        traceback.print_exception(error)
    problem, words = explain(error)
    result = Result(job.model, backend, Status.ERROR, signature=job.signature, problem=problem)
    result.reason = words if words.startswith(job.model) else f"{result.label}: {words}"
    return result
