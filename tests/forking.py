"""Forks the command and its agents from processes that have done their imports.

The suite starts thousands of both, and most would spend longer on imports than on their work. A fork has the
caller's environment, folder and streams, and runs the same `__main__`, with no driver loaded before it.
"""

import contextlib
import gc
import itertools
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from liteprobe.bindings import system
from liteprobe.harness.device.process import local_command

# A process reads these as it starts, so a fork would miss a change.
READ_AT_START = ("LD_", "PYTHON", "LANG", "LC_", "TZ", "GLIBC_", "MALLOC_", "OPENBLAS_", "OMP_")
COMMAND, AGENT = "liteprobe.harness", "liteprobe.harness.agent"
_LONGEST_REQUEST = 1 << 20
_start_apart = system.start_apart


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}


def _socket_pair():
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


class Fork:
    """As much of a `Popen` as its callers use. Without a file for `stderr`, all three streams are pipes."""

    def __init__(self, template, arguments, cwd=None, stderr=None):
        self.returncode, self._ended = None, threading.Event()
        self._link, link = _socket_pair()
        self.stdin, stdin = _pipe()[::-1]
        self.stdout, stdout = _pipe()
        with contextlib.ExitStack() as sent:
            if stderr is None:
                self.stderr, stderr = _pipe()
                sent.enter_context(stderr)
            files = *map(sent.enter_context, (link, stdin, stdout)), stderr
            request = json.dumps([arguments, os.path.abspath(cwd or "."), dict(os.environ)])
            socket.send_fds(template, [request.encode()], [file.fileno() for file in files])
        self.pid = int(self._link.recv(32))
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with self._link:
            self.returncode = int(self._link.recv(32))
        self._ended.set()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.returncode

    def kill(self):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _pipe():
    reader, writer = os.pipe()
    return open(reader, "rb"), open(writer, "wb")


class Templates:
    """Two processes that fork `module` in turn, so that runs in a row differ in hash seed and addresses."""

    def __init__(self, sockets, environment):
        self.sockets, self._environment = sockets, environment
        self._turns = itertools.cycle(sockets)

    def can_fork(self):
        return _read_at_start(os.environ) == _read_at_start(self._environment)

    def fork(self, arguments=(), **options):
        return Fork(next(self._turns), arguments, **options)


class Starter:
    """Starts templates when they are first needed. They end when it is closed."""

    def __init__(self):
        self._environment = dict(os.environ)
        self._started, self._lock, self._stack = {}, threading.RLock(), contextlib.ExitStack()

    def templates(self, module):
        with self._lock:
            if module not in self._started:
                agents = self.templates(AGENT).sockets if module == COMMAND else []
                sockets = [self._start(module, agents) for _ in range(2)]
                self._started[module] = Templates(sockets, self._environment)
            return self._started[module]

    def _start(self, module, agents):
        ours, theirs = _socket_pair()
        with theirs:
            numbers = [each.fileno() for each in (theirs, *agents)]
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, module, *map(str, numbers)],
                cwd=os.path.dirname(os.path.dirname(__file__)),
                env=self._environment,
                pass_fds=numbers,
                # Python keeps what it finds out about its streams, and a fork's are pipes.
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return self._stack.enter_context(ours)

    def close(self):
        self._stack.close()

    def run_command(self, arguments, cwd=None, timeout=None):
        """Like `subprocess.run` of `liteprobe`, with its output as text."""
        command = [sys.executable, "-m", COMMAND, *arguments]
        if not self.templates(COMMAND).can_fork():
            return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=timeout)
        fork = self.templates(COMMAND).fork(arguments, cwd=cwd)
        with fork.stdout, fork.stderr, ThreadPoolExecutor(2) as pool:
            fork.stdin.close()
            reads = [pool.submit(stream.read) for stream in (fork.stdout, fork.stderr)]
            try:
                code = fork.wait(timeout)
            finally:
                fork.kill()
        return subprocess.CompletedProcess(command, code, *(read.result().decode() for read in reads))


def forking_agents(templates):
    """Gives a `system.start_apart` that forks this machine's own agent from `templates()`."""

    def start_apart(command, **settings):
        if list(command) == local_command() and templates().can_fork():
            return templates().fork(stderr=settings["stderr"])
        return _start_apart(command, **settings)

    return start_apart


def _import_command():
    from liteprobe.harness.cli import _liteprobe as group
    from liteprobe.harness.cli.tuning import starting

    with starting(with_agent=False):
        for name in group.list_commands(None):
            group.get_command(None, name)
        for name in (f"{COMMAND}.reports.html", f"{COMMAND}.device.native.agent", "PIL.Image", "psutil"):
            import_module(name)
        _import_agent()
        import_module(f"{COMMAND}.cache").fingerprint()  # it reads all the source, once


def _import_agent():
    from liteprobe.harness.agent.machine import environment
    from liteprobe.lowlevel.model.schema import schema
    from liteprobe.lowlevel.runners.registry import BACKENDS, runner_class

    for name in BACKENDS:
        runner_class(name)
    for name in ("server", "checks.suite"):
        import_module(f"{AGENT}.{name}")
    import_module("filelock")
    schema()
    environment()


def _await_requests(requests):
    """Returns only in a new fork, with its arguments."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, numbers, *_ = socket.recv_fds(requests, _LONGEST_REQUEST, 4)
        if not request:
            sys.exit()
        if os.fork() == 0:
            break
        for number in numbers:
            os.close(number)
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    link, *streams = numbers
    if pid := os.fork():  # this process stays to report the exit code
        try:
            for number in streams:
                os.close(number)
            os.write(link, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.setsid()
    os.write(link, b"%d" % os.getpid())
    for standard, number in enumerate(streams):
        os.dup2(number, standard)
    for number in numbers:
        os.close(number)
    arguments, cwd, environment = json.loads(request)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


if __name__ == "__main__":
    module, requests, *agents = sys.argv[1], *(socket.socket(fileno=int(each)) for each in sys.argv[2:])
    with contextlib.suppress(Exception):  # each fork meets it again, and its caller sees the traceback
        {COMMAND: _import_command, AGENT: _import_agent}[module]()
    gc.freeze()
    sys.argv[1:] = _await_requests(requests)
    if agents:
        for_agents = Templates(agents, dict(os.environ))
        system.start_apart = forking_agents(lambda: for_agents)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
