"""The EGL devices that can run OpenGL ES 3.1, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

from ...bindings import egl as c
from ...bindings import gles
from ..errors import UnavailableError, UsageError
from ..fork import GL
from .api import CheckedEgl, CheckedGles, GlError
from .displays import usual_displays, vendor_displays
from .egl_context import EglContext, egl_extensions

_SOFTWARE = ("llvmpipe", "softpipe", "swiftshader", "software rasterizer")
_LIMITS = (
    "MAX_TEXTURE_SIZE",
    "MAX_RENDERBUFFER_SIZE",
    "MAX_VIEWPORT_DIMS",
    "MAX_SHADER_STORAGE_BLOCK_SIZE",
    "MAX_COMPUTE_SHADER_STORAGE_BLOCKS",
    "MAX_COMPUTE_IMAGE_UNIFORMS",
    "MAX_COMPUTE_SHARED_MEMORY_SIZE",
    "MAX_COMPUTE_WORK_GROUP_INVOCATIONS",
    "SHADER_STORAGE_BUFFER_OFFSET_ALIGNMENT",
)


@dataclass(frozen=True)
class GlDevice:
    """`index` is what `device=` takes, and None for an application's context.

    `limits` has GL's names in lower case, such as max_texture_size.
    """

    index: int | None
    renderer: str
    vendor: str
    version: str
    software: bool
    egl_version: str
    extensions: tuple[str, ...] = field(repr=False)
    egl_extensions: tuple[str, ...] = field(repr=False)
    limits: Mapping[str, int] = field(repr=False, hash=False)


def list_devices() -> list[GlDevice]:
    """The devices that work, the default one first. Raises `UnavailableError` with the cure if none does."""
    found = sorted(_working(), key=lambda device: device.software)
    if not found:
        raise _no_device()
    return found


def choose_device(wanted: GlDevice | int | str | None = None) -> GlDevice:
    """By index, by part of the renderer's or vendor's name, or by default the first hardware device."""
    if wanted is None:  # stops at the first, since starting a driver can take a second
        return next((device for device in _working() if not device.software), None) or list_devices()[0]
    text = str(wanted.index if isinstance(wanted, GlDevice) else wanted).lower()
    devices = list_devices()
    for device in devices:
        if (
            text == str(device.index)
            if text.isdecimal()
            else text in f"{device.renderer} {device.vendor}".lower()
        ):
            return device
    known = "; ".join(f"{device.index}: {device.renderer}" for device in devices)
    raise UnavailableError(f"there is no GL device {wanted!r}: choose by number or name among {known}")


def display_of(device: GlDevice) -> int:
    assert device.index is not None
    return _display(device.index)


def describe_current(index: int | None) -> GlDevice:
    """Asks the context that is current."""
    gl, egl = CheckedGles.get(), CheckedEgl.get()
    renderer, vendor, version = (
        gl.glGetString(name).decode(errors="replace")
        for name in (gles.GL_RENDERER, gles.GL_VENDOR, gles.GL_VERSION)
    )
    number = next((word for word in version.split() if word[0].isdigit()), "0.0")
    if number[:3] < ("3.1" if "ES" in version.split() else "4.3"):
        raise UsageError(
            f"the context is {version}, without compute shaders: ask for OpenGL ES 3.1 or OpenGL 4.3"
        )
    count = gl.integer(gles.GL_NUM_EXTENSIONS)
    extensions = sorted(gl.glGetStringi(gles.GL_EXTENSIONS, i).decode() for i in range(count))
    limits = {name.lower(): gl.integer(getattr(gles, f"GL_{name}")) for name in _LIMITS}
    for axis, letter in enumerate("xyz"):
        limits[f"max_compute_work_group_count_{letter}"] = gl.integer(
            gles.GL_MAX_COMPUTE_WORK_GROUP_COUNT, axis
        )
        limits[f"max_compute_work_group_size_{letter}"] = gl.integer(
            gles.GL_MAX_COMPUTE_WORK_GROUP_SIZE, axis
        )
    display = egl.eglGetCurrentDisplay()
    return GlDevice(
        index,
        renderer,
        vendor,
        version,
        any(name in renderer.lower() for name in _SOFTWARE),
        egl.eglQueryString(display, c.EGL_VERSION).decode(),
        tuple(extensions),
        tuple(sorted(egl_extensions(display))),
        limits,
    )


def _display(index: int) -> int:
    usual = usual_displays()
    return (usual[index] if index < len(usual) else vendor_displays()[index - len(usual)]).raw


def _working() -> Iterator[GlDevice]:
    """The vendors' displays are a last try for hardware: Mesa would offer its software driver there again."""
    GL.enter()
    usual, found = usual_displays(), list[GlDevice]()
    for index in sorted(range(len(usual)), key=lambda index: usual[index].software):
        if isinstance(device := _probe(index), GlDevice):
            found.append(device)
            yield device
    if all(device.software for device in found):
        for index, _ in enumerate(vendor_displays(), len(usual)):
            if isinstance(device := _probe(index), GlDevice) and not (device.software and found):
                yield device


@cache
def _probe(index: int) -> GlDevice | str:
    """A device's description, or why it doesn't work."""

    def ask() -> GlDevice | str:
        try:
            context = EglContext(_display(index))
            context.current.restore()
            return describe_current(index)
        except (GlError, UsageError) as error:
            return str(error)
        finally:
            c.Egl.get().eglReleaseThread()

    with ThreadPoolExecutor(1) as thread:  # leaves the caller's current context alone
        return thread.submit(ask).result()


def _no_device() -> UnavailableError:
    why = "; ".join(
        f"device {index}: {_probe(index)}" for index in range(len(usual_displays()) + len(vendor_displays()))
    )
    return UnavailableError(
        f"no EGL device runs OpenGL ES 3.1 ({why or 'EGL found no driver'}): {c.Egl.cure}"
    )
