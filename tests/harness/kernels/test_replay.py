"""`replay`, on the stored sample of its format and on spoiled copies of that."""

import shutil

import pytest

from liteprobe.harness.device.device import Device
from liteprobe.harness.kernels.replay import ReplayDriver, player_on, read_folder
from liteprobe.lowlevel import UsageError
from tests.conftest import TESTS


@pytest.fixture
def play(tmp_path):
    def run(name="launch.txt", old="", new="", sanitize=False, timeout=60):
        folder = shutil.copytree(TESTS / "formats/kernel-1", tmp_path / "kernel", dirs_exist_ok=True)
        (folder / name).write_text((folder / name).read_text().replace(old, new))
        with player_on(Device(), *read_folder(str(folder)), timeout) as player:
            return player.sanitize() if sanitize else player.play(ReplayDriver())

    return run


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("", "", "pass"),
        ("*= factor", "*= NAN", "fail"),
        ("*= factor", "*= nothing", "error"),
        ("x[get_global_id(0)]", "x[1L << 44]", "crash"),
    ],
)
def test_each_end_of_a_kernel_has_its_status(play, old, new, status):
    assert play("kernel_0.cl", old, new).status == status


def test_a_hang_ends_at_the_limit(play):
    assert (
        play("kernel_0.cl", "{", "{ while (*(volatile __global float*)x) {}", timeout=1).status == "timeout"
    )


def test_the_sanitizer_sees_a_launch_that_is_too_wide(play):
    played = play(old="launch 1 0 4 0", new="launch 1 0 5 0", sanitize=True)
    assert (played.status, {finding.kind for finding in played.findings}) == ("fail", {"invalid-access"})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("kernel 1", "kernel 2", "format 1"),
        ("memory_0.bin", "memory_7.bin", "lacks memory_7.bin"),
        ("use 0 0", "use 9 0", "for a number"),
        ("\nexpect 0 float32 expected_0.bin tolerance_0.bin\nend", "", "cut short"),
        ("0 float32", "0 float64", "no element 2"),
    ],
)
def test_a_damaged_folder_is_refused(play, old, new, words):
    with pytest.raises(UsageError, match=words):
        play(old=old, new=new)
