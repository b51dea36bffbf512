"""Picks the kind of agent that a device has."""

from __future__ import annotations

from .agent import Agent
from .device import Device
from .remote import Remote


def agent_on(device: Device, timeout: float) -> Agent:
    if not (isinstance(device, Remote) and device.native):
        return Agent(timeout, device)
    from .native.agent import NativeAgent  # it brings the OpenCL compiler, which is slow to import

    return NativeAgent(timeout, device)
