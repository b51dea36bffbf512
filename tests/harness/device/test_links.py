"""Targets, and all that can go wrong between the host and a device."""

import json
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from liteprobe.bindings.platforms import Platform
from liteprobe.bindings.zig import build_library
from liteprobe.harness import check
from liteprobe.harness.device import libraries, remote
from liteprobe.harness.device.device import DeviceError
from liteprobe.harness.device.link import Link
from liteprobe.harness.device.store import DeviceStore
from liteprobe.lowlevel import UsageError
from tests import models

HERE = "exec:sh -c"
NATIVE = ("--agent", "native")


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("ssh://board", ["board"]),
        ("ssh://me@corp@[::1]:2222/", ["-l", "me@corp", "-p", "2222", "::1"]),
        ("adb:", ["adb", "shell", "-T"]),
        ("adb:phone.local:5555", ["adb", "-s", "phone.local:5555", "shell", "-T"]),
        ("exec:docker exec -i 'my box' sh -c", ["docker", "exec", "-i", "my box", "sh", "-c"]),
    ],
)
def test_targets_become_commands(target, words):
    assert list(Link.parse(target).program[-len(words) :]) == words


@pytest.mark.parametrize(
    "target",
    ["board", "adb", "exec:", "exec:'", "ssh://", "ssh://-oProxyCommand=x", "ssh://a b", "ssh://a:99999", 3],
)
def test_other_targets_are_refused(model, target):
    with pytest.raises(UsageError, match=r"target|command"):
        check(model, "cpu", on=target)


def test_adb_reaches_a_device_whose_shell_greets(results, on_path, model, tmp_path):
    on_path("adb", f'echo "$1 $2 $3 $4" >>{tmp_path}/calls; echo Welcome; exec sh -c "$5"')
    (result,) = results("check", model, "-b", "xnnpack", "--on", "adb:R5CT", *NATIVE, expect=0)
    assert (result["status"], result["on"]) == ("pass", "adb:R5CT")
    assert set((tmp_path / "calls").read_text().splitlines()) == {"-s R5CT shell -T"}


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        (
            "adb: device unauthorized.\nOtherwise check for a confirmation dialog on your device.",
            "unlock the phone",
        ),
        (
            "adb: insufficient permissions for device: missing udev rules? user is in the plugdev group\n"
            "See [the manual] for more information",
            "user is in the plugdev group): add a udev rule",
        ),
        ("adb: device offline", "reconnect the phone"),
        ("adb: no devices/emulators found", "connect a phone"),
        ("adb: more than one device/emulator", "adb:SERIAL"),
    ],
)
def test_what_adb_refuses_gets_one_message_and_no_result(cli, on_path, model, said, advice, tmp_path):
    on_path("adb", f"echo {shlex.quote(said)} >&2; exit 1")
    flags = ["--baseline", tmp_path / "known.txt", "--update-baseline", "--json", tmp_path / "r.json"]
    (line,) = cli("check", model, "--on", "adb:", *flags, expect=2).stderr.splitlines()
    assert advice in line
    assert json.loads((tmp_path / "r.json").read_text())["results"] == []
    assert "model" not in (tmp_path / "known.txt").read_text()


def test_a_missing_program_is_named(model):
    with pytest.raises(DeviceError, match="no-such-program: No such file"):
        check(model, "cpu", on="exec:no-such-program")


@pytest.mark.parametrize("agent", ["python", "native"])
@pytest.mark.parametrize(("fault", "message"), [("cut", "no link to"), ("garble", "was garbled")])
def test_a_bad_link_blames_no_backend_and_the_run_resumes(cli, bad_link, tmp_path, agent, fault, message):
    paths = [models.saved(models.add(), tmp_path, f"{name}.tflite") for name in "abcd"]
    command = ["check", *paths, "-bcpu", "--on", bad_link(fault, 11), "--agent", agent, "--json=-"]
    command += ["--baseline", tmp_path / "known.txt", "--update-baseline"]
    done = cli(*command, expect=2)
    assert message in done.stderr
    assert "--resume" in done.stderr
    report = json.loads(done.stdout)
    assert (report["complete"], [result["status"] for result in report["results"]]) == (False, ["pass"])
    assert ".tflite" not in (tmp_path / "known.txt").read_text()
    (tmp_path / "broken").unlink()
    resumed = json.loads(cli(*command, "--resume", expect=0).stdout)["results"]
    assert [result["status"] for result in resumed] == ["pass"] * 4
    assert resumed[0] == report["results"][0]  # to the millisecond, so it did not run again


def test_a_link_that_stalls_is_not_a_backend_that_hangs(bad_link, model, monkeypatch):
    monkeypatch.setattr(remote, "_HANG_UP_SECONDS", 1)
    with pytest.raises(DeviceError, match="stopped answering"):
        check(model, "cpu", on=bad_link("stall", 2), agent="native", timeout=1)


def test_devices_are_told_apart_and_a_lost_one_spares_the_others(cli, on_path, plugin, model, tmp_path):
    first, second, known = HERE, "exec:env sh -c", tmp_path / "known.txt"
    command = ["check", model, "-b", plugin("wrong"), *NATIVE, "--baseline", known]
    cli(*command, "--on", first, "--update-baseline", "--json", tmp_path / "a.json", expect=0)
    assert "model.tflite  on='exec:sh -c'" in known.read_text()
    files = ["--json", tmp_path / "b.json", "--junit", tmp_path / "b.xml", "--html", tmp_path / "b.html"]
    cli(*command, "--on", "exec:false", "--on", first, "--on", second, *files, expect=2)
    report = json.loads((tmp_path / "b.json").read_text())
    assert [result["on"] for result in report["results"]] == [first, second]
    assert [(change["on"], change["regression"]) for change in report["changes"]] == [(second, True)]
    assert report["environment"]["on"][second]["agent"] == "native, x86_64-linux"
    for name in ("b.xml", "b.html"):
        assert f"@ {second}" in (tmp_path / name).read_text()
    last = cli("diff", tmp_path / "a.json", tmp_path / "b.json", expect=1).stdout.splitlines()[-1]
    assert last == f"Only B has: {plugin('wrong')} @ {second}"


def test_a_push_is_made_once_privately_and_again_if_it_was_cut_off(own_disk, capsys):
    target, folder = own_disk
    name, data = "it's $(a) `name`; x.so", bytes(range(256)) * 2000
    path = Path(DeviceStore(Link.parse(target)).push(name, data))
    assert (path.name, path.read_bytes(), folder.stat().st_mode & 0o777) == (name, data, 0o700)
    assert "pushing" in capsys.readouterr().err
    DeviceStore(Link.parse(target)).push(name, data)
    assert capsys.readouterr().err == ""
    for damaged in (data[:1000], bytes(len(data))):
        path.write_bytes(damaged)
        assert Path(DeviceStore(Link.parse(target)).push(name, data)).read_bytes() == data


@pytest.mark.parametrize(
    ("cat", "message"),
    [
        (f"exec {shutil.which('cat')} >/dev/full", "No space left on device"),
        ("exec head -c 10", "arrived damaged"),
    ],
)
def test_a_push_that_fails_says_why_and_leaves_nothing(cli, on_path, own_disk, model, cat, message):
    on_path("cat", cat)
    target, folder = own_disk
    assert message in cli("check", model, "-bcpu", "--on", target, *NATIVE, expect=2).stderr
    assert [path for path in folder.rglob("*") if path.is_file()] == []


def test_a_disk_that_fills_during_a_run_is_not_the_backends_fault(plugin, model):
    with pytest.raises(DeviceError, match=r"disk of .* was full"):
        check(model, plugin("disk-full"), on=HERE, agent="native")


def test_a_device_of_another_architecture_is_refused(cli, on_path, model):
    on_path("uname", "echo riscv64")
    assert "wrong architecture" in cli("check", model, "--on", HERE, *NATIVE, expect=2).stderr


def test_a_missing_python_agent_is_named(model, monkeypatch):
    monkeypatch.setenv("LITEPROBE_DEVICE_PYTHON", "/bin/false")
    with pytest.raises(DeviceError, match="no Python with this release"):
        check(model, "cpu", on=HERE, agent="python")
    assert check(model, "cpu", on=HERE).environment["agent"].startswith("native")


@pytest.fixture(scope="module")
def arm_plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    (folder / "plugin.c").write_text("void tflite_plugin_create_delegate(void) {}")
    return build_library("libarm.so", folder, Platform("aarch64", False))


def test_a_library_of_another_architecture_is_refused(cli, model, arm_plugin):
    done = cli("check", model, "-b", f"external:lib={arm_plugin}", "--on", HERE, *NATIVE, expect=2)
    assert "is for aarch64-linux, and exec:sh -c is x86_64-linux" in done.stderr


def test_a_library_may_be_on_the_device_already(results, own_disk, plugin, model):
    target, folder = own_disk
    (result,) = results(
        "check", model, "-b", plugin("correct").replace("lib=", "lib=device:"), "--on", target
    )
    assert (result["status"], folder.exists()) == ("pass", False)


def test_an_aar_gives_the_library_of_the_devices_abi_that_has_the_entry_point(tmp_path):
    def library(symbol):
        command = ["gcc", "-shared", "-nostdlib", "-xc", "-", "-o", tmp_path / "lib.so"]
        subprocess.run(command, input=f"void {symbol}(void) {{}}", text=True, check=True)
        return (tmp_path / "lib.so").read_bytes()

    path, wanted = str(tmp_path / "litert.aar"), library("TfLiteInterpreterCreate")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("jni/arm64-v8a/libtensorflowlite_jni.so", b"another")
        archive.writestr("jni/x86_64/libhelper.so", library("helper"))
        archive.writestr("jni/x86_64/libtensorflowlite_jni.so", wanted)

    def read(processor, android):
        return libraries.read_library(path, "TfLiteInterpreterCreate", Platform(processor, android), "it")

    assert read("x86_64", True) == ("libtensorflowlite_jni.so", wanted)
    with pytest.raises(UsageError, match="no jni/armeabi-v7a, only arm64-v8a, x86_64"):
        read("armv7", True)
    with pytest.raises(UsageError, match="for Android"):
        read("x86_64", False)
