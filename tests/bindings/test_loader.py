import ctypes
import os
import stat
import subprocess

import pytest

from liteprobe.bindings import UnavailableError, symtab
from liteprobe.bindings.files import write_atomically
from liteprobe.bindings.loader import Function, Library


class Sample(Library):
    cure = "get a better one"
    variable = "SAMPLE_LIB"
    shown = Function(ctypes.c_int)
    hidden = Function(ctypes.c_int, ctypes.c_int)
    absent = Function(None)


def build(path, factor=2, *flags):
    source = (
        "int shown(void) { return 7; }\nint also_hidden(void) { return 0; }\n"
        f'__attribute__((visibility("hidden"))) int hidden(int x) {{ return {factor} * x; }}'
    )
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path, *flags], input=source, text=True, check=True
    )
    return str(path)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LITEPROBE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_exports_come_first_and_local_symbols_after(tmp_path, cache):
    library = Sample(build(tmp_path / "é lib.so"))
    assert library.shown() == 7
    assert not cache.exists()
    assert library.exported("hidden") is None
    assert library.hidden(21) == 42


def test_a_missing_function_names_the_file_and_the_cure(tmp_path):
    library = Sample(build(tmp_path / "lib.so", 2, "-s"))
    assert not library.has("hidden")
    with pytest.raises(UnavailableError, match=r"lib\.so has no hidden: get a better one"):
        library.hidden(1)


@pytest.mark.parametrize(("content", "why"), [(None, "No such file"), (b"<html>" * 99, "invalid ELF header")])
def test_a_library_that_cannot_load_says_why(tmp_path, content, why):
    if content:
        (tmp_path / "lib.so").write_bytes(content)
    with pytest.raises(UnavailableError, match=why):
        Sample(str(tmp_path / "lib.so")).shown()


def test_the_variable_chooses_a_library_even_by_bare_name(tmp_path, monkeypatch):
    build(tmp_path / "mine.so", 3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAMPLE_LIB", "mine.so")
    assert Sample.get().hidden(5) == 15


def test_offsets_are_cached_until_the_file_or_the_entry_changes(tmp_path, cache, monkeypatch):
    scans, scan = [], symtab._scan
    monkeypatch.setattr(symtab, "_scan", lambda *arguments: scans.append(1) or scan(*arguments))
    path = build(tmp_path / "lib.so")
    offsets = symtab.local_offsets(path, ["hidden"])
    assert (symtab.local_offsets(path, ["hidden"]), len(scans)) == (offsets, 1)
    (entry,) = cache.rglob("*.json")
    entry.write_text(entry.read_text().replace(str(offsets["hidden"]), "4", 1))
    assert (symtab.local_offsets(path, ["hidden"]), len(scans)) == (offsets, 2)
    build(tmp_path / "lib.so", 3)
    symtab.local_offsets(path, ["hidden"])
    assert len(scans) == 3


def test_an_unwritable_cache_is_no_error(tmp_path, cache):
    cache.write_text("a file where the folder should be")
    assert Sample(build(tmp_path / "lib.so")).hidden(2) == 4


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    write_atomically(tmp_path / "report", b"old")

    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "report", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("report", b"old")]


def test_writing_goes_through_links_and_pipes(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write_atomically(tmp_path / "link", b"data")
    assert (tmp_path / "real").read_bytes() == b"data"
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(tmp_path / "pipe", b"data")
    assert os.read(reader, 9) == b"data"
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)
    os.close(reader)
