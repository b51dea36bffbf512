import ast
import re
import shlex
import subprocess
import sys
import zipfile
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path
from shutil import copy, copytree, ignore_patterns

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["bindings", "lowlevel", "harness"]


def imported_layers(path):
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (
                alias.name.split(".")[1] for alias in node.names if alias.name.startswith("liteprobe.")
            )
        elif isinstance(node, ast.ImportFrom):
            module = (node.module or "").split(".")
            if node.level > len(package):
                yield from [module[0]] if node.module else (alias.name for alias in node.names)
            elif module[0] == "liteprobe":
                yield module[1]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_one_way(layer):
    found = {other for path in (ROOT / layer).rglob("*.py") for other in imported_layers(path)}
    assert found - {layer} == set(LAYERS[: LAYERS.index(layer)])


def imported_modules(path):
    """Every module that `path` imports, also late or for type checking, and the packages on the way."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            start = path.parents[node.level - 1]
            named = start.joinpath(*(node.module or "").split("."))
            for module in (named, named.parent, *(named / alias.name for alias in node.names)):
                if module.is_dir() and (module not in path.parents or (module == named and node.module)):
                    yield module / "__init__.py"
                elif not module.is_dir() and module.with_suffix(".py").is_file():
                    yield module.with_suffix(".py")


def test_the_driver_layer_has_no_import_circle():
    paths = [path for layer in LAYERS[:2] for path in (ROOT / layer).rglob("*.py")]
    order = list(TopologicalSorter({path: set(imported_modules(path)) for path in paths}).static_order())
    assert order.index(ROOT / "lowlevel/gl/native.py") < order.index(ROOT / "lowlevel/tensor/tensor.py")


def part_of_harness(path):
    return path.relative_to(ROOT / "harness").parts[0].removesuffix(".py")


def harness_imports():
    """By package or top-level module. The root only names the public entry points."""
    found = {}
    for path in (ROOT / "harness").rglob("*.py"):
        inside = {
            part_of_harness(other) for other in imported_modules(path) if ROOT / "harness" in other.parents
        }
        found.setdefault(part_of_harness(path), set()).update(inside - {part_of_harness(path), "__init__"})
    return found


def test_no_package_of_the_harness_is_in_a_circle_and_the_steps_go_one_way():
    imports = harness_imports()
    TopologicalSorter(imports).prepare()
    steps = [
        "reference",
        "inputs",
        "oracle",
        "verdict",
        "result",
        "catalogue",
        "delegation",
        "parity",
        "reduce",
    ]
    steps += ["rewrite", "jobs", "fixing", "commands", "api", "cli"]
    upwards = [(step, later) for i, step in enumerate(steps) for later in steps[i:] if later in imports[step]]
    assert upwards == []
    assert (imports["agent"], imports["reference"]) == (set(), set())


def test_no_module_of_the_harness_is_in_a_circle():
    paths = [path for path in (ROOT / "harness").rglob("*.py") if path != ROOT / "harness/__init__.py"]
    TopologicalSorter({path: set(imported_modules(path)) for path in paths}).prepare()


def test_no_command_imports_another():
    commands = set((ROOT / "harness/commands").glob("[a-z]*.py"))
    assert len(commands) >= 7
    assert [path.stem for path in commands if commands.intersection(imported_modules(path))] == []


def test_no_public_class_name_has_two_meanings():
    paths = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    names = Counter(
        name for path in paths for name in re.findall(r"^class ([A-Z]\w*)", path.read_text(), re.M)
    )
    assert [name for name, count in names.items() if count > 1] == []


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_importing_loads_no_native_library():
    modules = [
        ".".join(("liteprobe", *path.relative_to(ROOT).with_suffix("").parts))
        for layer in LAYERS
        for path in (ROOT / layer).rglob("*.py")
        if not path.stem.startswith("__")
    ]
    mapped = python(f"import {', '.join(modules)}; print(open('/proc/self/maps').read().lower())")
    assert "numpy" in mapped
    assert [
        name for name in ("litert", "mediapipe", "libegl", "libgles", "opencl", "vulkan") if name in mapped
    ] == []


def test_help_and_an_idle_plugin_do_without_numpy():
    code = "import sys, liteprobe.harness.cli, liteprobe.harness.pytest_plugin; print('numpy' in sys.modules)"
    assert python(code).strip() == "False"


@pytest.mark.parametrize("package", ["bindings", "lowlevel", "harness", "lowlevel.model"])
def test_exports_exist(package):
    module = __import__(f"liteprobe.{package}", fromlist=["*"])
    assert module.__all__
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path, case):
    source = tmp_path / "source"
    for layer in LAYERS:
        copytree(ROOT / layer, source / layer, ignore=ignore_patterns("__pycache__"))
    expected = {f"liteprobe/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        copy(ROOT / name, source)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        tmp_path,
        source,
    ]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("liteprobe/")} == expected
        wheel.extractall(tmp_path / "site")
    # Without the site hook, the editable install can't stand in for what the wheel lacks.
    folders = [str(tmp_path / "site"), *(entry for entry in sys.path if "site-packages" in entry)]
    code = (
        f"import sys; sys.path[:0] = {folders}\n"
        "import liteprobe.harness as h\n"
        f"print(h.__file__, h.check({str(case('buried_control'))!r}, ['xnnpack', 'cl']).ok)"
    )
    done = subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.split() == [str(tmp_path / "site/liteprobe/harness/__init__.py"), "True"], done.stderr


def test_a_skipped_test_fails_this_suite(pytester):
    pytester.makeconftest((ROOT / "tests/conftest.py").read_text())
    pytester.makepyfile("import pytest\ndef test_gpu(): pytest.skip('no driver')")
    pytester.runpytest_subprocess("-o", f"pythonpath={shlex.quote(str(ROOT))}").assert_outcomes(failed=1)


def test_the_tools_for_models_import_no_driver():
    names = python("import sys, liteprobe.lowlevel.model; print(*sys.modules)").split()
    assert "liteprobe.lowlevel.model.edit" in names
    assert [name for name in names if {"gl", "cl", "egl", "gles", "opencl"} & set(name.split("."))] == []
