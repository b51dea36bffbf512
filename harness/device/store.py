"""Files on a device: pushed once, under their hash, into a folder that only the user can enter."""

from __future__ import annotations

import hashlib
import shlex
import threading
import time
from collections.abc import Iterator

from ...bindings.files import announce
from .device import DeviceError
from .link import Answer, Link

_CHUNK = 1 << 18
_PROGRESS_SECONDS = 2
_MARK = "liteprobe-folder:"
# Programs are run from the folder, so it must be the user's own. Android has no home, but /data/local/tmp.
_FIND_FOLDER = "; ".join(
    (
        "umask 077",
        'set -- "${LITEPROBE_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/liteprobe}/pushed"',
        '[ -z "$LITEPROBE_CACHE_DIR" -a -d /data/local/tmp ] && '
        'set -- "/data/local/tmp/liteprobe-$(id -u)" "$1"',
        'for d in "$@" "${TMPDIR:-/tmp}/liteprobe-pushed-$(id -u)"',
        'do mkdir -p "$d" && [ ! -L "$d" ] && [ -O "$d" ] && chmod 700 "$d" && cd "$d" && '
        f'printf "\\n%s%s\\n" {_MARK} "$PWD" && exit',
        "done",
        "exit 1",
    )
)


class DeviceStore:
    """Any number of threads, and of hosts, may push at once."""

    def __init__(self, link: Link) -> None:
        self.link, self._turn = link, threading.RLock()
        self._folder = ""

    @property
    def folder(self) -> str:
        with self._turn:
            if not self._folder:
                doing = "making a folder for liteprobe's files"
                said = self.shell(_FIND_FOLDER, doing).output
                self._folder = said.rpartition(_MARK)[2].partition("\n")[0]
            return self._folder

    def push(self, name: str, data: bytes | memoryview, group: str = "") -> str:
        """The file's path on the device. It gets that name only once it is whole.

        Files of one `group`, such as a hash of them all, share a folder.
        """
        digest = hashlib.sha256(data).hexdigest()
        with self._turn:
            folder = f"{self.folder}/{(group or digest)[:16]}"
            path, doing = f"{folder}/{name}", f"pushing {name}"
            if self.link.run(_is_whole(shlex.quote(path), len(data), digest), doing).code:
                script = "; ".join(
                    (
                        f"umask 077; mkdir -p {shlex.quote(folder)} && cd {shlex.quote(folder)} || exit",
                        "find . -name '.part.*' -mmin +60 -exec rm {} + 2>/dev/null",  # of a lost link
                        "part=.part.$$; trap 'rm -f $part' EXIT; trap exit HUP TERM PIPE",
                        "cat >$part || exit",
                        _is_whole("$part", len(data), digest)
                        + " || { echo it arrived damaged >&2; exit 1; }",
                        f"chmod 700 $part && mv $part {shlex.quote(path)}",
                    )
                )
                self._checked(self.link.run(script, doing, self._chunks(name, data)), doing)
            return path

    def shell(self, script: str, doing: str) -> Answer:
        """Raises `DeviceError`, in the device's own words, if the script fails."""
        return self._checked(self.link.run(script, doing), doing)

    def _checked(self, answer: Answer, doing: str) -> Answer:
        if answer.code:
            why = (answer.errors.strip().splitlines() or [f"exit code {answer.code}"])[-1]
            where = f" into {self._folder}" if self._folder else ""
            raise DeviceError(f"{doing}{where} failed on {self.link.target}: {why}")
        return answer

    def _chunks(self, name: str, data: bytes | memoryview) -> Iterator[bytes]:
        what = f"pushing {name} ({len(data) // 1000:,} kB) to {self.link.target}"
        announce(what)
        told = time.monotonic()
        for start in range(0, len(data), _CHUNK):
            yield bytes(data[start : start + _CHUNK])
            if time.monotonic() - told > _PROGRESS_SECONDS:
                told = time.monotonic()
                announce(f"{what}: {start / len(data):.0%}")


def _is_whole(file: str, size: int, digest: str) -> str:
    """A test for the shell. Android before 8 has no sha256sum."""
    hashed = f'{{ ! command -v sha256sum >/dev/null || [ "$(sha256sum <{file} | cut -c1-64)" = {digest} ]; }}'
    return f"{{ [ -f {file} ] && [ $(wc -c <{file}) -eq {size} ] && {hashed}; }}"
