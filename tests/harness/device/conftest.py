"""A real sshd on loopback, and stand-ins for adb and for links that go wrong."""

import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import models

# What a session needs of the tests' environment to find liteprobe and the drivers.
PASSED_ON = (
    "PATH",
    "PYTHONPATH",
    "VK_ICD_FILENAMES",
    "OCL_ICD_VENDORS",
    "LITEPROBE_CACHE_DIR",
    "XDG_CACHE_HOME",
)


def executable(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


@dataclass
class Server:
    process: subprocess.Popen
    folder: Path
    port: int

    @property
    def target(self):
        return f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    """It takes only a throw-away key. `folder/bin/ssh` is the system's ssh, configured for it."""
    folder = tmp_path_factory.mktemp("sshd")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n")
    (folder / "bin").mkdir()
    known = f"-o UserKnownHostsFile=${{KNOWN_HOSTS:-{folder}/known}}"
    executable(folder / "bin/ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config {known} "$@"\n')
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",  # the temporary folder's parent is open to all
        "PidFile": "none",
        "SetEnv": " ".join(f'"{name}={os.environ[name]}"' for name in PASSED_ON if name in os.environ),
    }
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    options = [f"-o{name}={value}" for name, value in settings.items()]
    with subprocess.Popen(
        ["/usr/sbin/sshd", "-D", "-E", folder / "log", "-f", "/dev/null", *options]
    ) as process:
        while process.poll() is None and not (
            (folder / "log").exists() and "listening" in (folder / "log").read_text()
        ):
            time.sleep(0.05)
        assert process.poll() is None, (folder / "log").read_text()
        yield Server(process, folder, port)
        process.terminate()


@pytest.fixture
def ssh(sshd, monkeypatch):
    """The target of that sshd."""
    monkeypatch.setenv("PATH", f"{sshd.folder}/bin:{os.environ['PATH']}")
    return sshd.target


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """Makes a shell script that is found before the command of the same name."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return lambda name, script: executable(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n")


@pytest.fixture
def own_disk(tmp_path):
    """A target whose pushed files go into a new folder, and that folder."""
    return f"exec:env LITEPROBE_CACHE_DIR={tmp_path}/disk sh -c", tmp_path / "disk/pushed"


@pytest.fixture
def bad_link(tmp_path):
    """A target whose link goes wrong at an agent's n-th reply, for as long as `tmp_path/broken` exists."""

    def target(fault, reply):
        (tmp_path / "broken").touch()
        relay = Path(__file__).with_name("relay.py")
        return f"exec:{shlex.join([sys.executable, str(relay), fault, str(reply), str(tmp_path / 'broken')])}"

    return target


@pytest.fixture
def model(tmp_path):
    return models.saved(models.add(), tmp_path)


@pytest.fixture
def results(cli):
    """The results of a command, from its JSON report."""
    return lambda *arguments, **options: json.loads(cli(*arguments, "--json", "-", **options).stdout)[
        "results"
    ]
