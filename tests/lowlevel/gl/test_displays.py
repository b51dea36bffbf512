"""No machine here has a vendor's driver, so a display of Mesa's plays one."""

import subprocess
import sys

import pytest

CODE = """
import sys
from dataclasses import replace
from liteprobe.bindings import egl, gbm
from liteprobe.lowlevel.gl import GlContext, devices, displays

platform = getattr(egl, sys.argv[1])
displays.usual_displays()
displays.RENDER_NODES = "/dev/null"
gbm.Gbm.get().gbm_create_device = lambda descriptor: 1
api, describe = egl.Egl.get(), devices.describe_current
get_display = api.eglGetPlatformDisplayEXT
vendors = get_display(egl.EGL_PLATFORM_SURFACELESS_MESA, None, None)
api.eglGetPlatformDisplayEXT = lambda asked, *rest: vendors if asked == platform else None
devices.describe_current = lambda index: replace(
    describe(index), software=api.eglGetCurrentDisplay() != vendors
)
with GlContext() as gl:
    print(gl.display == vendors, [device.software for device in devices.list_devices()][:2])
"""


@pytest.mark.parametrize("platform", ["EGL_PLATFORM_GBM_KHR", "EGL_PLATFORM_WAYLAND_KHR"])
def test_a_vendors_display_is_tried_before_software_is_settled_for(platform, monkeypatch):
    monkeypatch.setenv("WAYLAND_DISPLAY", "never-opened")
    done = subprocess.run([sys.executable, "-c", CODE, platform], capture_output=True, text=True)
    assert done.stdout.strip() == "True [False, True]", done.stderr
