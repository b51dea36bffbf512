"""All that differs between Linux, macOS and Windows.

Importing it needs only the standard library, so that a command can start an agent before its slow imports.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
import shlex
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

_T = TypeVar("_T")


def by_system(*, linux: _T, macos: _T, windows: _T) -> _T:
    """Android and the BSDs count as Linux."""
    return {"darwin": macos, "win32": windows}.get(sys.platform, linux)


NAME = by_system(linux="Linux", macos="macOS", windows="Windows")
LINUX, MACOS, WINDOWS = NAME == "Linux", NAME == "macOS", NAME == "Windows"


# Libraries

_RTLD_DI_LINKMAP = 2
_STANDARD_SNPRINTF = 2  # _CRT_INTERNAL_PRINTF_STANDARD_SNPRINTF_BEHAVIOR
C_LIBRARIES = by_system(
    linux=("libc.so.6", "libc.so"), macos=("/usr/lib/libSystem.B.dylib",), windows=("ucrtbase.dll",)
)


class _LinkMap(ctypes.Structure):
    _fields_ = [("l_addr", ctypes.c_size_t), ("l_name", ctypes.c_char_p)]


def library_name(stem: str) -> str:
    return by_system(linux=f"lib{stem}.so", macos=f"lib{stem}.dylib", windows=f"{stem}.dll")


def load_library(path: str, contested: str = "") -> ctypes.CDLL:
    """Its symbols stay its own. If the process has the `contested` one already, so do its calls to them."""
    deep = getattr(os, "RTLD_DEEPBIND", 0) if contested and _glibc_function(contested) else 0
    try:
        return ctypes.CDLL(path, ctypes.RTLD_LOCAL | deep)
    except OSError as error:  # Windows may not say which file it means
        raise OSError(str(error) if path in str(error) else f"{path}: {error}") from None


def elf_location(library: ctypes.CDLL) -> tuple[int, str] | None:
    """Its load base and its file, where glibc tells. Android's linker doesn't, and the others load no ELF."""
    link, handle = ctypes.POINTER(_LinkMap)(), ctypes.c_void_p(library._handle)
    dlinfo = _glibc_function("dlinfo")
    if dlinfo is None or dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link)) != 0:
        return None
    return link.contents.l_addr, os.fsdecode(link.contents.l_name)


def _glibc_function(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if LINUX else None


def print_into(libc: Any, text: Any, template: bytes, arguments: int) -> None:
    """vsnprintf, which on Windows exists only in a header."""
    if WINDOWS:
        libc.stdio_common_vsprintf(_STANDARD_SNPRINTF, text, len(text), template, None, arguments)
    else:
        libc.vsnprintf(text, len(text), template, arguments)


# The machine

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_LARGEST_FROM_THE_HEAP, _KEPT_FREE = (32 << 20, 256 << 20), 1 << 30


def processor_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        for line in file:
            if line.startswith(("model name", "Hardware")):
                return line.partition(":")[2].strip()
    return f"{platform.machine()} CPU"


def usable_cores() -> int:
    """Only Linux can tell to which cores a process is confined."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def reuse_freed_memory() -> None:
    """glibc gives each large array new pages, and faulting those in takes as long as the arithmetic."""
    if mallopt := _glibc_function("mallopt"):
        mallopt(_M_ARENA_MAX, 1)  # a thread's own arena gives its memory back whatever the threshold
        for size in _LARGEST_FROM_THE_HEAP:  # before 2.35, it takes only the first
            mallopt(_M_MMAP_THRESHOLD, size)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)


def usable_memory() -> int:
    """The machine's, or less where a container or `ulimit` says so."""
    import psutil

    limits = [psutil.virtual_memory().total, *_cgroup_limits()]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)  # Linux gives -1 for none


def _cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Of this process's group and of those above it. A container may see only its own, as the top one."""
    limits = []
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            top, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # "max" stands for none
                    limits.append(int((root / "sys/fs/cgroup" / top / folder / name).read_text()))
    return limits


def resident_memory() -> int:
    """This process's, in bytes, after the allocator has given back what it can."""
    import psutil

    if trim := _glibc_function("malloc_trim"):
        trim(0)
    return psutil.Process().memory_info().rss


def peak_memory() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    with contextlib.suppress(FileNotFoundError), open("/proc/self/status", "rb") as file:
        for line in file:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    # Second choice, since it can include the parent's memory from before the exec.
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


# Files


def portable_path(path: str | os.PathLike[str]) -> str:
    """With the slashes that every system takes, so that what is stored doesn't depend on the host."""
    return os.fspath(path).replace(os.sep, "/")


def common_folder(paths: Iterable[str]) -> str:
    """Of absolute paths. It is empty if they share only the root, or not even a drive."""
    try:
        shared = os.path.commonpath(list(paths))
    except ValueError:
        return ""
    return "" if os.path.dirname(shared) == shared else shared


def private_temporary_folder(name: str) -> Path | None:
    """The same one each time, unless another user has made it or can enter it."""
    if sys.platform == "win32":  # each user has a temporary folder of their own
        (folder := Path(tempfile.gettempdir(), name)).mkdir(exist_ok=True)
        return folder
    folder = Path(tempfile.gettempdir(), f"{name}-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    return folder if found.st_uid == os.getuid() and not found.st_mode & 0o077 else None


def copy_access(source: Path, descriptor: int) -> None:
    """On Windows a file has its folder's."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # there is no such file yet, or its file system has no modes
            status = source.stat()
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
            os.fchown(descriptor, -1, status.st_gid)
            os.fchown(descriptor, status.st_uid, -1)  # only root may


def open_log(prefix: str) -> tuple[IO[bytes], IO[bytes]]:
    """The reader and the appender of a new file, which goes when the last process has closed it."""
    descriptor, path = tempfile.mkstemp(prefix=prefix)
    os.close(descriptor)
    fleeting = getattr(os, "O_TEMPORARY", 0)  # Windows can't unlink an open file, but has this

    def opened(mode: str) -> IO[bytes]:
        return open(path, mode, buffering=0, opener=lambda name, flags: os.open(name, flags | fleeting))

    streams = opened("rb"), opened("ab")
    if not fleeting:
        os.unlink(path)
    return streams


# Commands


def split_command(text: str) -> list[str]:
    """As the user's shell would. On Windows a backslash is part of a path."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if WINDOWS else "\\"
    return list(words)


def join_command(words: Iterable[str]) -> str:
    """For the user to paste. cmd and PowerShell both take double quotes, and only PowerShell single ones."""

    def for_windows(word: str) -> str:
        if re.fullmatch(r"[\w:=/\\.+-]+", word):
            return word
        if re.search(r'["$`%]|\\$', word):  # something would act on these even in double quotes
            return "'{}'".format(word.replace("'", "''"))
        return f'"{word}"'

    return " ".join(map(for_windows if WINDOWS else shlex.quote, words))


# Processes

_PIPE_BYTES = 256 << 10  # all of a user's pipes share 64 MB
_NO_ERROR_DIALOGS = 0x8003  # SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX
_ACCESS_VIOLATION = 0xC0000005
_WINDOWS_FAULTS = {
    _ACCESS_VIOLATION: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort",
    0xE06D7363: "a C++ exception",
}
# Linux has the same numbers on x86 and Arm. The host's own table would misname a phone's.
_LINUX_SIGNALS = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE"),
    *("ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ"),
    *("VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS"),
)
# Those that ask a command to end. SIGBREAK is Windows' Ctrl-Break.
ENDING_SIGNALS = tuple(s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"))
# On Windows a thread that waits for a lock hears no Ctrl-C, so it must wake by itself.
LONGEST_DEAF_SECONDS = 0.2 if WINDOWS else None


def on_fork(function: Callable[[], None]) -> None:
    """Has it called in each forked child."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)


def start_apart(command: Iterable[str], **settings: Any) -> subprocess.Popen[bytes]:
    """A process that the terminal's Ctrl-C doesn't reach. `settings` are those of `Popen`."""
    if sys.platform == "win32":
        settings["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        settings["start_new_session"] = True
    return subprocess.Popen(list(command), **settings)


def kill_with_children(process: subprocess.Popen[bytes]) -> None:
    """Of `start_apart`."""
    if sys.platform == "win32":
        _kill_children(process.pid)  # its number isn't given again while `process` holds a handle
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def _kill_children(parent: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(parent).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def widen_pipe(pipe: IO[bytes] | None) -> None:
    """Through the usual 64 KB, a model takes thousands of turns between two processes."""
    if sys.platform == "linux" and pipe is not None:
        import fcntl

        with contextlib.suppress(OSError):  # the user's share of pipe memory is used up
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def become_agent() -> None:
    """A signal to all of a job's processes must not look like a crash, and a crash must wait for nothing."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
        ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        with contextlib.suppress(PermissionError):  # it leads a session already
            os.setpgid(0, 0)


def end_agent(code: int = 1) -> NoReturn:
    """Ends this process and what it started, and runs no driver's code on the way."""
    if sys.platform == "win32":
        _kill_children(os.getpid())
        ctypes.windll.kernel32.TerminateProcess(ctypes.c_void_p(-1), ctypes.c_uint32(code))
    else:
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def die_if_native_fault(error: Exception) -> None:
    """On Windows ctypes turns a library's crash into an `OSError`, and would carry on in what is left."""
    if WINDOWS and isinstance(error, OSError):
        code = (getattr(error, "winerror", None) or 0) & 0xFFFFFFFF
        if code in _WINDOWS_FAULTS or str(error).startswith("exception: "):
            end_agent(code or _ACCESS_VIOLATION)


def cause_of_death(code: int, on_linux: bool = LINUX) -> str:
    """What killed a process with this `Popen.returncode`. It is empty if the process exited."""
    if code >= 0:
        return _WINDOWS_FAULTS.get(code, "")
    linux = {number: f"SIG{name}" for number, name in enumerate(_LINUX_SIGNALS, 1)}
    names = linux if on_linux else {known.value: known.name for known in signal.Signals}
    return names.get(-code, f"signal {-code}")
