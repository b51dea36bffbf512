"""`devices`' report for the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from ..result import Report, Result
from .terminal import indented, make_table, plain, status_text

# The extensions that decide which of liteprobe's routes a device can take.
_GL_EXTENSIONS = (
    *("GL_EXT_buffer_storage", "GL_KHR_debug", "GL_EXT_color_buffer_float", "GL_EXT_disjoint_timer_query"),
    *("EGL_KHR_fence_sync", "EGL_KHR_wait_sync", "EGL_KHR_cl_event2", "EGL_ANDROID_native_fence_sync"),
)
_CL_EXTENSIONS = ("cl_khr_fp16", "cl_khr_gl_sharing", "cl_khr_egl_event")


def show_devices(console: Console, report: Report, verbose: bool) -> None:
    for on in dict.fromkeys(result.on for result in report.results):
        found = report.environment.get("on", {}).get(on, report.environment)
        if on is not None:
            console.print(plain(f"{on}: {found['platform']}\n", "bold"))
        _show(console, found, [result for result in report.results if result.on == on], verbose)


def _show(console: Console, found: Mapping[str, Any], results: Sequence[Result], verbose: bool) -> None:
    def heading(title: str, key: str) -> None:
        console.print(plain(title, "bold"))
        if not found[key]:
            indented(console, plain(found.get("problems", {}).get(key, "no device"), "yellow"))

    def extensions(present: Sequence[str], notable: Sequence[str]) -> None:
        has = present if verbose else [name for name in notable if name in present]
        lacks = [name for name in notable if name not in present]
        for word, names in (("has", has), ("lacks", lacks)):
            if names:
                indented(console, plain(f"{word} {', '.join(names)}", "dim"), 5)

    heading("Libraries", "libraries")
    for library in found["libraries"]:
        indented(
            console, plain(f"{library['name']}: {library['detail']}", "" if library["path"] else "yellow")
        )
        if library["path"]:
            indented(console, plain(library["path"], "dim"), 5)
    heading("\nOpenGL ES devices (gl:device=N)", "gl")
    for device in found["gl"]:
        kind = "software" if device["software"] else "hardware"
        indented(console, plain(f"{device['index']}: {device['renderer']}, {device['version']}, {kind}"))
        extensions([*device["extensions"], *device["egl_extensions"]], _GL_EXTENSIONS)
    heading("\nOpenCL devices (cl:device=N)", "opencl")
    for device in found["opencl"]:
        line = "{index}: {name}, {platform}, driver {driver_version}, {type}".format_map(device)
        indented(console, plain(line))
        extensions(device["extensions"], _CL_EXTENSIONS)
    table = make_table("backend", "tiny model", "device, or the cause and its fix")
    for result in results:
        detail = ": ".join(filter(None, (result.device, result.reason)))
        table.add_row(plain(result.backend), status_text(result.status), plain(detail))
    console.print()
    console.print(table)
    if not any(result.backend.startswith("litert-gpu") for result in results):
        console.print(plain("litert-gpu sets itself up when it is named: -b litert-gpu", "dim"))
