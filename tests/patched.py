"""Injects a fault into an agent."""

from liteprobe.harness.device.device import Device


class PatchedDevice(Device):
    """This machine, with agents that run `code` before they serve."""

    def __init__(self, code):
        super().__init__()
        self._code = code

    def command(self):
        python, flag, boot, *path = super().command()
        return [python, flag, f"import sys; sys.path[:] = sys.argv[1:]\n{self._code}\n{boot}", *path]
