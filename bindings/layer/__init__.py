"""A layer between a backend and its driver, in C.

LiteRT's Android library always reaches OpenCL through it, and is told what a `Presentation` says. Named in
LITEPROBE_OPENCL_LIB, it also stands before the driver for any backend, and does what these variables ask.

A trace is a row of records. Each is a line of words, the first of which counts the bytes behind that line:

    program ID OPTIONS...   a source that is about to be built
    begin PROGRAM           a launch: its memories, its steps, and then its memories again
    memory ID FORM...       the content of a buffer or an image
    step WORDS...           a line of a kernel reproducer's launch.txt
    done                    the build or the launch has come back without an error
    lost                    a memory couldn't be read
    module                  SPIR-V
"""

from __future__ import annotations

import json

DRIVER = "LITEPROBE_LAYER_DRIVER"  # the library that it leads to
EXACT_MEMORY = "LITEPROBE_LAYER_EXACT_MEMORY"  # if set, a kernel gets a buffer in place of each sub-buffer
TRACE = "LITEPROBE_LAYER_TRACE"  # a file to append to
VULKAN_NAME = "VK_LAYER_LITEPROBE_trace"


def vulkan_manifest(library: str) -> bytes:
    functions = {
        "vkGetInstanceProcAddr": "liteprobe_vulkan_instance_function",
        "vkGetDeviceProcAddr": "liteprobe_vulkan_device_function",
    }
    about = {"name": VULKAN_NAME, "type": "GLOBAL", "description": "saves shaders", "functions": functions}
    versions = {"api_version": "1.4.0", "implementation_version": "1"}
    layer = {**about, **versions, "library_path": library}
    return json.dumps({"file_format_version": "1.0.0", "layer": layer}).encode()
