"""The EGL displays that may lead to a GPU."""

from __future__ import annotations

import contextlib
import glob
import os
from functools import cache
from typing import NamedTuple

from ...bindings import egl as c
from ...bindings.gbm import Gbm
from ..errors import UnavailableError
from .egl_context import egl_extensions

RENDER_NODES = "/dev/dri/renderD*"


class Display(NamedTuple):
    raw: int
    software: bool = False  # as far as EGL tells before it is started


@cache
def usual_displays() -> list[Display]:
    """Each device's display. Without any, what the platform offers."""
    egl, offered = c.Egl.get(), egl_extensions(None)
    found = []
    if offered & {"EGL_EXT_device_enumeration", "EGL_EXT_device_base"}:
        devices, count = (c.EGLDevice * 64)(), c.EGLint()
        egl.eglQueryDevicesEXT(len(devices), devices, count)
        for device in devices[: count.value]:
            software = b"EGL_MESA_device_software" in (
                egl.eglQueryDeviceStringEXT(device, c.EGL_EXTENSIONS) or b""
            )
            found.append(
                Display(egl.eglGetPlatformDisplayEXT(c.EGL_PLATFORM_DEVICE_EXT, device, None), software)
            )
    if not found and "EGL_MESA_platform_surfaceless" in offered:
        found.append(Display(egl.eglGetPlatformDisplayEXT(c.EGL_PLATFORM_SURFACELESS_MESA, None, None)))
    return [display for display in found or [Display(egl.eglGetDisplay(None))] if display.raw]


@cache
def vendor_displays() -> list[Display]:
    """Some vendors' drivers list no device, and have only these. Mali's must be asked for GBM by name."""
    egl, offered = c.Egl.get(), egl_extensions(None)
    found = []
    if offered & {"EGL_KHR_platform_gbm", "EGL_MESA_platform_gbm"}:
        for node in sorted(glob.glob(RENDER_NODES)):
            with contextlib.suppress(OSError, UnavailableError):
                # The display needs both the descriptor and the device for as long as the process lasts.
                if device := Gbm.get().gbm_create_device(os.open(node, os.O_RDWR)):
                    found.append(egl.eglGetPlatformDisplayEXT(c.EGL_PLATFORM_GBM_KHR, device, None))
    if offered & {"EGL_KHR_platform_wayland", "EGL_EXT_platform_wayland"} and os.environ.get(
        "WAYLAND_DISPLAY"
    ):
        found.append(egl.eglGetPlatformDisplayEXT(c.EGL_PLATFORM_WAYLAND_KHR, None, None))
    return [Display(raw) for raw in found if raw]
