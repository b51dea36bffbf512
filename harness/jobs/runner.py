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
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from ...bindings.system import LONGEST_DEAF_SECONDS
from ..agent.machine import environment
from ..backends import Backend
from ..cache import fingerprint
from ..device.agent import Agent, Cancelled, Stopped
from ..device.agents import agent_on
from ..device.device import Device, DeviceError
from ..inputs.subjects import Subject
from ..kernels.sanitizer import SanitizedAgent
from ..options import Options
from ..oracle.expectations import Expectations
from ..oracle.oracle import Oracle
from ..problems import problem_of
from ..result import Report, Result
from ..status import Status
from .journal import Journal

Progress: TypeAlias = Callable[[Result], object]

_Payload = TypeVar("_Payload")
_Item = TypeVar("_Item")
_NO_PART_OF_A_RESULT = ("jobs", "resume", "device", "remotes", "reference")  # the last is in the subjects
_TIDYING_SECONDS = 3  # for the jobs of a run that is cut short to remove their temporary files


@dataclass(frozen=True)
class Job(Generic[_Payload]):
    """Work on a thread of its own, for `model` on each of `backends`.

    It gives results, or anything else that JSON can hold. A payload that wraps a result has it as `result`.
    """

    model: str
    backends: tuple[str, ...]
    work: Callable[[], Iterable[_Payload]]
    signature: str | None = None


@dataclass(frozen=True)
class Batch(Generic[_Payload]):
    """Jobs that share something, such as a model's oracle, which `close` frees. `key` is unique in a run."""

    key: str
    jobs: list[Job[_Payload]]
    close: Callable[[], object] = lambda: None


@dataclass(eq=False)
class _Entry:
    batch: Batch[Any]
    job: Job[Any]
    payloads: list[Any] = field(default_factory=list)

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

    def __init__(self, options: Options | None = None, progress: Progress = lambda result: None) -> None:
        self.options, self.progress = options or Options(), progress
        self.cause: BaseException | None = None  # of being cut short
        self.errors: dict[tuple[str, str], Exception] = {}  # by model and backend
        self.journal: Journal | None = None
        self.recalled = 0  # jobs whose results came from it
        self._events: queue.SimpleQueue[tuple[_Entry, object] | None] = queue.SimpleQueue()
        self._threads: dict[_Entry, threading.Thread] = {}
        self._lock, self._closed = threading.Lock(), False
        self._agents: set[Agent] = set()
        self._idle: dict[str, list[Agent]] = {}

    def keep_journal(self, backends: Sequence[Backend], *command: object) -> None:
        """`command` is what the results depend on beside the options. Only a like run finds this journal."""
        device, pairs = self.options.device, [backend.pairs for backend in backends]
        asked = {key: value for key, value in vars(self.options).items() if key not in _NO_PART_OF_A_RESULT}
        named = [*device.libraries.values(), *(keys["lib"] for keys in pairs if "lib" in keys)]
        try:
            where = device.libraries, device.target, device.native, device.software_stamp(named)
            # With `pairs`, a library that a spec names counts as a file.
            name = fingerprint(command, backends, pairs, asked, where, environment())
            self.journal = Journal(name, self.options.resume)
            for backend in backends:
                self._forget_other_drivers(self.journal, backend)
        except DeviceError as error:
            self.cut(error)

    def _forget_other_drivers(self, journal: Journal, backend: str) -> None:
        """A driver's own name and version tell of changes that no file shows."""
        if not (names := journal.devices_of(backend)):
            return
        try:
            with self.agent_for(backend) as agent:
                device = agent.describe(backend)
        except Stopped:
            device = None
        # The check of interop names a second device, after " with ".
        if device is None or not all(name == device or name.startswith(f"{device} with ") for name in names):
            journal.forget(backend)

    def run(
        self, batches: Iterable[Batch[_Payload]], abreast: int = 1, kind: type = Result
    ) -> list[_Payload | Result]:
        """What the jobs gave, in their order. At most `abreast` batches are open at a time.

        `batches` is read, and `progress` is called, on this thread. Journaled payloads are read as `kind`.
        """
        entries: list[_Entry] = []
        try:
            self._schedule(iter(batches), abreast, kind, entries)
        except (KeyboardInterrupt, Exception) as error:
            self.cut(error)
        if self.cause is not None:
            self.close_agents()
        return [payload for entry in entries for payload in entry.payloads]

    def batch(
        self,
        key: str,
        expectations: Expectations,
        backends: Sequence[Backend],
        work: Callable[[Agent, Backend, Expectations], Iterable[Result]],
    ) -> Batch[Result]:
        """A job for one subject on each backend, in an agent for that backend."""

        def job(backend: Backend) -> Iterator[Result]:
            with self.agent_for(backend) as agent:
                yield from work(agent, backend, expectations)

        name, signature = expectations.subject.model.name, expectations.subject.signature
        return Batch(key, [Job(name, (b,), partial(job, b), signature) for b in backends], expectations.close)

    def each(self, work: Callable[[_Item], _Payload], items: Iterable[_Item]) -> list[_Payload]:
        """For a job that has several things to do at once. Closing the agents ends them all."""
        with ThreadPoolExecutor(self.options.threads) as pool:
            return list(pool.map(work, items))

    def present(self, backends: Sequence[Backend], name: str) -> tuple[list[Backend], list[Result]]:
        """The backends that can start. Each of the others gets one result under `name`, not one per case."""

        def work(backend: Backend) -> Iterator[Result]:
            try:
                with self.agent_for(backend) as agent:
                    agent.describe(backend)
            except Stopped as stop:
                yield Result(name, str(backend), stop.status, stop.reason, stderr=stop.stderr, ops=[])

        missing = self.run([Batch(name, [Job(name, (b,), partial(work, b)) for b in backends])])
        return [b for b in backends if all(result.backend != b for result in missing)], missing

    def cut(self, cause: BaseException) -> None:
        """Ends the run early. A signal handler may call it."""
        self.cause = self.cause or cause
        self._events.put(None)

    def report(self, results: list[Result]) -> Report:
        options, complete = self.options, self.cause is None
        found = dict(options.device.environment)
        runtimes = {
            spec: options.device.runtime_name(spec) for spec in {result.backend for result in results}
        }
        results = [replace(result, runtime=runtimes[result.backend]) for result in results]
        target, unnamed = options.device.target, results and not options.backends
        phones = (target,) if target and options.device.is_phone and unnamed else ()
        return Report(
            results, options.backends, found, complete=complete, strict=options.strict, phones=phones
        )

    def expectations(self, subject: Subject, golden: Oracle | None = None) -> Expectations:
        return Expectations(subject, self.options, self.host_agent(), golden)

    def new_agent(self, device: Device | None = None) -> Agent:
        """By default on the run's device. It ends with the run, if its user hasn't closed it before."""
        if self.options.sanitize and device is None:
            agent: Agent = SanitizedAgent(self.options.timeout, self.options.device)
        else:
            agent = agent_on(device or self.options.device, self.options.timeout)
        with self._lock:
            if self._closed:
                raise Cancelled("the run has ended")
            self._agents = {other for other in self._agents if not other.closed} | {agent}
        return agent

    def host_agent(self) -> Agent:
        """For the reference, which stays on this machine."""
        return self.new_agent(Device() if self.options.device.target else self.options.device)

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

    def _schedule(
        self, batches: Iterator[Batch[Any]], abreast: int, kind: type, entries: list[_Entry]
    ) -> None:
        waiting: deque[_Entry] = deque()
        unfinished: dict[str, int] = {}  # jobs, by batch
        while self.cause is None:
            if len(unfinished) < abreast and (batch := next(batches, None)) is not None:
                added = [_Entry(batch, job) for job in batch.jobs]
                entries += added
                if fresh := [entry for entry in added if not self._recall(entry, kind)]:
                    waiting += fresh
                    unfinished[batch.key] = len(fresh)
                else:
                    batch.close()
            elif waiting and len(self._threads) < self.options.threads:
                self._start(waiting.popleft())
            elif not self._threads:
                return
            elif (event := self._next_event()) is not None and self._take(*event):
                batch = event[0].batch
                unfinished[batch.key] -= 1
                if not unfinished[batch.key]:
                    del unfinished[batch.key]
                    batch.close()
        while not self._events.empty():  # what was finished just before the cut
            if (event := self._events.get()) is not None:
                self._take(*event)

    def _next_event(self) -> tuple[_Entry, object] | None:
        try:
            return self._events.get(timeout=LONGEST_DEAF_SECONDS)
        except queue.Empty:
            return None

    def _recall(self, entry: _Entry, kind: type) -> bool:
        if self.journal is None or (payloads := self.journal.recall(entry.key, kind)) is None:
            return False
        self.recalled += 1
        for payload in payloads:
            self._take(entry, payload)
        return True

    def _start(self, entry: _Entry) -> None:
        def work() -> None:
            try:
                for payload in entry.job.work():
                    self._events.put((entry, payload))
            except BaseException as error:
                self._events.put((entry, _Done(error)))
            else:
                self._events.put((entry, _Done(None)))

        self._threads[entry] = threading.Thread(target=work, daemon=True)
        self._threads[entry].start()

    def _take(self, entry: _Entry, news: object) -> bool:
        """Returns whether the job has ended."""
        if isinstance(news, Result):
            entry.payloads.append(result := replace(news, on=self.options.device.target))
            self.progress(result)
        elif isinstance(news, _Done):
            del self._threads[entry]
            self._finish(entry, news.error)
        else:
            entry.payloads.append(news)
        return isinstance(news, _Done)

    def _finish(self, entry: _Entry, error: BaseException | None) -> None:
        job, unwrapped = entry.job, (getattr(payload, "result", payload) for payload in entry.payloads)
        results = [result for result in unwrapped if isinstance(result, Result)]
        if error is None:
            # A missing driver may be there by the time that the run is resumed.
            if self.journal and all(result.status != Status.UNAVAILABLE for result in results):
                self.journal.add(entry.key, [(r.backend, r.device) for r in results], entry.payloads)
        elif isinstance(error, DeviceError | Cancelled) or not (
            isinstance(error, Exception) and job.backends
        ):
            self.cut(error)
        else:
            reported = {result.backend for result in results}
            for backend in [name for name in job.backends if name not in reported] or job.backends:
                self.errors.setdefault((job.model, backend), error)
                self._take(entry, _problem_result(job, backend, error))

    def close_agents(self) -> None:
        with self._lock:
            agents, self._closed = list(self._agents), True
        for agent in agents:
            agent.close()


def _problem_result(job: Job[Any], backend: str, error: Exception) -> Result:
    if os.environ.get("LITEPROBE_DEBUG"):
        traceback.print_exception(error)
    problem, words = problem_of(error)
    result = Result(job.model, str(backend), Status.ERROR, words, signature=job.signature, problem=problem)
    return result if words.startswith(job.model) else replace(result, reason=f"{result.label}: {words}")
