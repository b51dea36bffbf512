"""Each folder here is what one release promised, as literal data. It is never edited."""

import json
from functools import cache
from pathlib import Path

import pytest

from tests.released import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/exports.json"))


def read(release, name):
    return json.loads((release / name).read_text())


def still_takes(old, new):
    """Whether every call that fitted the parameters `old` means the same with `new`."""

    def positional(words):
        return words[: next((i for i, word in enumerate(words) if word[0] == "*"), len(words))]

    def is_kept(word):
        return word in new or word == "*" or any(other.startswith(f"{word}=") for other in new)

    def names(words):
        return [word.partition("=")[0] for word in words]

    return (
        names(positional(new))[: len(positional(old))] == names(positional(old))
        and all(map(is_kept, old))
        and all(word in old or "=" in word or word[0] == "*" for word in new)
    )


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("a b=1 * c=2", True),
        ("a b=1 d=0 * e=0 c=2", True),
        ("a=0 b=1 c=2", True),
        ("a * c=2", False),
        ("a d=0 b=1 * c=2", False),
        ("a b=2 * c=2", False),
        ("a * b=1 c=2", False),
        ("a b=1 * d c=2", False),
    ],
)
def test_a_changed_signature_is_noticed(new, fits):
    assert still_takes(["a", "b=1", "*", "c=2"], new.split()) == fits


def test_the_first_release_is_frozen():
    assert "27130ce" in [release.name for release in RELEASES]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
class TestRelease:
    def test_names_and_their_parameters(self, release):
        exports, broken = cache(surface.exports), []
        for key, old in read(release, "exports.json").items():
            module, name = key.split(":")
            if name not in exports(module):
                broken.append(f"{key} is gone")
            elif old is not None and not still_takes(old, exports(module)[name] or []):
                broken.append(f"{key} took {old}, and takes {exports(module)[name]}")
        assert broken == []

    def test_flags(self, release):
        present = surface.flags()
        old = read(release, "flags.json")
        assert [
            (command, flag) for command in old for flag in old[command] if flag not in present[command]
        ] == []

    @pytest.mark.parametrize("command", ["check", "bisect", "conform", "bench", "record", "devices", "diff"])
    def test_json_keys(self, release, command):
        assert set(read(release, "keys.json")[command]) - set(surface.json_keys(command)) == set()

    def test_case_ids(self, release):
        assert set((release / "ids.txt").read_text().split()) - set(surface.ids()) == set()
