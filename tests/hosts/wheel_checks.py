"""The dependencies resolve for the other hosts too. It asks the package index much, so it is run by hand.

python -m pytest tests/hosts/wheel_checks.py
"""

import pytest

from tests.test_other_systems import googles_packages_for


@pytest.mark.parametrize(
    ("platform", "python", "googles"),
    [
        ("aarch64-apple-darwin", "3.10", {"litert-lm-api", "ai-edge-litert"}),
        ("x86_64-pc-windows-msvc", "3.14", {"litert-lm-api", "ai-edge-litert"}),
        ("x86_64-manylinux_2_28", "3.14", {"litert-lm-api", "ai-edge-litert", "mediapipe"}),
        ("x86_64-apple-darwin", "3.12", set()),
        ("aarch64-pc-windows-msvc", "3.12", {"ai-edge-litert"}),
    ],
)
def test_every_dependency_has_a_wheel_for(platform, python, googles):
    assert googles_packages_for(platform, python) == googles
