"""`relay.py FAULT N SWITCH COMMAND` runs a shell command, and spoils the link at its N-th frame."""

import os
import subprocess
import sys
import threading
import time

fault, frames_left, switch, command = sys.argv[1], int(sys.argv[2]), *sys.argv[3:]
child = subprocess.Popen(["sh", "-c", command], bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
stalled = threading.Event()


def forward_input():
    while chunk := os.read(0, 1 << 16):
        if not stalled.is_set():
            child.stdin.write(chunk)
    if not stalled.is_set():
        child.stdin.close()


threading.Thread(target=forward_input, daemon=True).start()
while chunk := child.stdout.read(1 << 16):
    frames_left -= chunk.count(b"LPRB")
    if b"LPRB" in chunk and frames_left <= 0 and os.path.exists(switch):
        if fault == "cut":
            os._exit(255)
        if fault == "stall":
            stalled.set()
            time.sleep(600)
        if fault == "garble":
            chunk = chunk[:-1] + bytes([chunk[-1] ^ 1])
    sys.stdout.buffer.write(chunk)
    sys.stdout.flush()
os._exit(child.wait())
