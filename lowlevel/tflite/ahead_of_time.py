"""Compiles a model for an NPU on this machine, with the tool and the plugin in a release's wheel."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ...bindings.archives import members_of
from ...bindings.files import cached_file
from ...bindings.platforms import Platform
from ...bindings.releases import release_wheel
from ...bindings.runtime import Runtime, released
from ...bindings.vendors import COMPILER, Vendor
from ..errors import DriverError, UnavailableError, UnsupportedError
from ..model import Model
from .litert import cannot_load

_TOOL, _SECONDS = "apply_plugin_main", 900


def compile_for(model: Model, vendor: Vendor, soc: str, release: str, flags: Sequence[str]) -> Model:
    """A vendor's SDK is found through LD_LIBRARY_PATH."""
    tool, runtime = _tool(release, vendor)
    plugins = os.path.dirname(runtime.compiler or "")
    search = [*map(os.path.dirname, runtime.files), os.environ.get("LD_LIBRARY_PATH", "")]
    variables = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, dict.fromkeys(search)))}
    with tempfile.TemporaryDirectory(prefix="liteprobe-") as folder:
        source, compiled = Path(folder, "source.tflite"), Path(folder, "compiled.tflite")
        source.write_bytes(model.data)
        command = [str(tool), "--cmd=apply", f"--model={source}", f"--o={compiled}", *flags]
        command += [f"--soc_manufacturer={vendor.maker}", f"--soc_model={soc}", f"--libs={plugins}"]
        try:
            done = subprocess.run(
                command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise DriverError(f"compiling for {soc} took more than {_SECONDS} s") from None
        if not done.returncode and compiled.is_file():
            return Model(compiled.read_bytes(), model.name)
    lines = done.stderr.decode(errors="replace").splitlines()
    if done.returncode < 0:
        raise DriverError(f"the compiler for {soc} died of signal {-done.returncode}: {''.join(lines[-1:])}")
    errors = [line for line in lines if line.startswith("ERROR")] or lines[-1:]
    raise UnsupportedError(f"the compiler for {soc} refused the model: {''.join(errors[:1])}")


@cache
def _tool(release: str, vendor: Vendor) -> tuple[Path, Runtime]:
    here = Platform.here()
    runtime = released(release, here, vendor)
    if why := cannot_load(runtime):
        raise UnavailableError(why)
    with members_of(str(release_wheel(release, here)), here) as members:
        if runtime.compiler is None or _TOOL not in members:
            raise UnavailableError(f"{runtime.name} has no {COMPILER}{vendor.compiler} for {here}")
        tool = cached_file(Path("runtimes", f"{release}-{here}", _TOOL), members[_TOOL])
    if not os.access(tool, os.X_OK):
        tool.chmod(0o755)
    return tool, runtime
