"""A stand-in for adb's server, whose one phone is this machine's `sh`.

It listens on loopback, and runs nothing for a client that doesn't know the phone's random serial number.
As a script it prints its port and that number, and serves until its input ends.
"""

import contextlib
import secrets
import socketserver
import struct
import subprocess
import sys
import threading

HEADER = struct.Struct("<BI")
STDIN, STDOUT, STDERR, EXIT = range(4)
SHELL = b"shell,v2,raw:"


class Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.turn = threading.Lock()
        if self.service() != f"host:transport:{self.server.serial}".encode():
            why = b"device not found"
            self.wfile.write(b"FAIL%04x%b" % (len(why), why))
            return
        self.wfile.write(b"OKAY")
        command = self.service().removeprefix(SHELL).decode()
        self.wfile.write(b"OKAY")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(["sh", "-c", command], **pipes)
        threading.Thread(target=self.feed, args=(process.stdin,), daemon=True).start()
        errors = threading.Thread(target=self.drain, args=(STDERR, process.stderr))
        errors.start()
        self.drain(STDOUT, process.stdout)
        errors.join()
        self.send(EXIT, bytes([process.wait() % 256]))
        with contextlib.suppress(OSError):
            self.request.shutdown(2)  # which ends `feed`

    def service(self):
        return self.rfile.read(int(self.rfile.read(4), 16))

    def send(self, kind, data):
        with self.turn, contextlib.suppress(OSError):
            self.wfile.write(HEADER.pack(kind, len(data)) + data)

    def drain(self, kind, pipe):
        with pipe:
            while data := pipe.read1():
                self.send(kind, data)

    def feed(self, pipe):
        with contextlib.suppress(OSError, ValueError, struct.error), pipe:
            while (packet := HEADER.unpack(self.rfile.read(HEADER.size)))[0] == STDIN:
                pipe.write(self.rfile.read(packet[1]))
                pipe.flush()


@contextlib.contextmanager
def serving():
    """Gives the port and the serial number."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        server.serial, server.daemon_threads = secrets.token_hex(16), True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1], server.serial
        finally:
            server.shutdown()


if __name__ == "__main__":
    with serving() as found:
        print(*found, flush=True)
        sys.stdin.read()
