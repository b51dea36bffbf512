"""A layer between a backend and its OpenCL driver, in C.

LiteRT's Android library always goes through it, and is told what a `Presentation` says. Named in
LITEPROBE_OPENCL_LIB, it also stands before the driver for any backend, and does what these variables ask.
"""

DRIVER = "LITEPROBE_LAYER_DRIVER"  # the library that it leads to
EXACT_MEMORY = "LITEPROBE_LAYER_EXACT_MEMORY"  # if set, a kernel gets a buffer in place of each sub-buffer
