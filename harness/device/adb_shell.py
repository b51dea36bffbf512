"""`adb shell -T` for Windows, as a script: adb_shell.py SERIAL COMMAND. An empty SERIAL means the one phone.

adb.exe opens its standard streams as text, so it adds a CR to each LF and takes a Ctrl-Z for the end. This
asks adb's server for the same shell, as that client does, and passes the bytes on as they are.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import subprocess
import sys
import threading
from typing import IO

# A packet of the shell protocol has a kind and a length.
_HEADER = struct.Struct("<BI")
_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)
_CHUNK = 1 << 16
_LOST = 255


def _server_address() -> tuple[str, int]:
    """By the variables that adb itself follows."""
    if named := os.environ.get("ADB_SERVER_SOCKET"):
        host, _, port = named.removeprefix("tcp:").rpartition(":")
    else:
        host, port = (os.environ.get(f"ANDROID_ADB_SERVER_{part}", "") for part in ("ADDRESS", "PORT"))
    return host.strip("[]") or "127.0.0.1", int(port or 5037)


def _connect() -> socket.socket:
    with contextlib.suppress(ConnectionRefusedError):
        return socket.create_connection(_server_address())
    quiet = subprocess.DEVNULL  # the server stays, and must not hold the agent's pipes
    try:
        subprocess.run(["adb", "start-server"], stdin=quiet, stdout=quiet, stderr=quiet, check=False)
    except FileNotFoundError:
        raise OSError("No such file or directory") from None
    return socket.create_connection(_server_address())


def _request(server: socket.socket, replies: IO[bytes], service: str) -> None:
    text = service.encode()
    server.sendall(b"%04x%b" % (len(text), text))
    if replies.read(4) != b"OKAY":
        why = replies.read(int(replies.read(4) or b"0", 16)).decode(errors="replace")
        raise OSError(why or "the server closed the connection")


def _send_input(server: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, _CHUNK):
            server.sendall(_HEADER.pack(_STDIN, len(data)) + data)
        server.sendall(_HEADER.pack(_CLOSE_STDIN, 0))


def _run(serial: str, command: str) -> int:
    server, serial = _connect(), serial or os.environ.get("ANDROID_SERIAL", "")
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    replies = server.makefile("rb")
    _request(server, replies, f"host:transport:{serial}" if serial else "host:transport-any")
    _request(server, replies, f"shell,v2,raw:{command}")
    threading.Thread(target=_send_input, args=(server,), daemon=True).start()
    streams = {_STDOUT: sys.stdout.buffer, _STDERR: sys.stderr.buffer}
    while len(header := replies.read(_HEADER.size)) == _HEADER.size:
        kind, size = _HEADER.unpack(header)
        data = replies.read(size)
        if kind == _EXIT and data:
            return data[0]
        if kind in streams:
            streams[kind].write(data)
            streams[kind].flush()
    return _LOST


if __name__ == "__main__":
    try:
        code = _run(*sys.argv[1:])
    except (OSError, ValueError) as error:
        print(f"adb: {error}", file=sys.stderr, flush=True)
        code = 1
    os._exit(code)  # a thread may still wait for input
