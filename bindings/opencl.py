"""OpenCL 1.2, with cl_khr_gl_sharing and cl_khr_egl_event (cl.h, cl_gl.h, cl_egl.h)."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_ssize_t, c_uint32, c_uint64, c_void_p
from functools import cached_property
from typing import Any

from . import system
from .errors import UnavailableError
from .loader import Function, Library

cl_int, cl_uint, cl_bool, cl_bitfield = c_int32, c_uint32, c_uint32, c_uint64
cl_platform_id = cl_device_id = cl_context = cl_command_queue = c_void_p
cl_mem = cl_program = cl_kernel = cl_event = c_void_p
cl_context_properties = c_ssize_t

ERRORS = {
    **{
        -code: f"CL_{name}"
        for code, name in enumerate(
            """DEVICE_NOT_FOUND DEVICE_NOT_AVAILABLE COMPILER_NOT_AVAILABLE MEM_OBJECT_ALLOCATION_FAILURE
            OUT_OF_RESOURCES OUT_OF_HOST_MEMORY PROFILING_INFO_NOT_AVAILABLE MEM_COPY_OVERLAP
            IMAGE_FORMAT_MISMATCH IMAGE_FORMAT_NOT_SUPPORTED BUILD_PROGRAM_FAILURE MAP_FAILURE
            MISALIGNED_SUB_BUFFER_OFFSET EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST COMPILE_PROGRAM_FAILURE
            LINKER_NOT_AVAILABLE LINK_PROGRAM_FAILURE DEVICE_PARTITION_FAILED
            KERNEL_ARG_INFO_NOT_AVAILABLE""".split(),  # noqa: SIM905
            1,
        )
    },
    **{
        -code: f"CL_INVALID_{name}"
        for code, name in enumerate(
            """VALUE DEVICE_TYPE PLATFORM DEVICE CONTEXT QUEUE_PROPERTIES COMMAND_QUEUE HOST_PTR MEM_OBJECT
            IMAGE_FORMAT_DESCRIPTOR IMAGE_SIZE SAMPLER BINARY BUILD_OPTIONS PROGRAM PROGRAM_EXECUTABLE
            KERNEL_NAME KERNEL_DEFINITION KERNEL ARG_INDEX ARG_VALUE ARG_SIZE KERNEL_ARGS WORK_DIMENSION
            WORK_GROUP_SIZE WORK_ITEM_SIZE GLOBAL_OFFSET EVENT_WAIT_LIST EVENT OPERATION GL_OBJECT BUFFER_SIZE
            MIP_LEVEL GLOBAL_WORK_SIZE PROPERTY IMAGE_DESCRIPTOR COMPILER_OPTIONS LINKER_OPTIONS
            DEVICE_PARTITION_COUNT""".split(),  # noqa: SIM905
            30,
        )
    },
    -1000: "CL_INVALID_GL_SHAREGROUP_REFERENCE_KHR",
    -1001: "CL_PLATFORM_NOT_FOUND_KHR",
    -1093: "CL_INVALID_EGL_OBJECT_KHR",
}

CL_PLATFORM_NAME = 0x0902

CL_DEVICE_TYPE_CPU = 1 << 1
CL_DEVICE_TYPE_GPU = 1 << 2
CL_DEVICE_TYPE_ACCELERATOR = 1 << 3
CL_DEVICE_TYPE_ALL = 0xFFFFFFFF

CL_DEVICE_TYPE = 0x1000
CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002
CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004
CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005
CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT = 0x100A
CL_DEVICE_MAX_CLOCK_FREQUENCY = 0x100C
CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010
CL_DEVICE_IMAGE2D_MAX_WIDTH = 0x1011
CL_DEVICE_IMAGE2D_MAX_HEIGHT = 0x1012
CL_DEVICE_IMAGE_SUPPORT = 0x1016
CL_DEVICE_MEM_BASE_ADDR_ALIGN = 0x1019
CL_DEVICE_SINGLE_FP_CONFIG = 0x101B
CL_DEVICE_LOCAL_MEM_TYPE = 0x1022
CL_DEVICE_HALF_FP_CONFIG = 0x1033
CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV = 0x4000
CL_DEVICE_LOCAL_MEM_SIZE = 0x1023
CL_DEVICE_NAME = 0x102B
CL_DEVICE_VENDOR = 0x102C
CL_DRIVER_VERSION = 0x102D
CL_DEVICE_VERSION = 0x102F
CL_DEVICE_EXTENSIONS = 0x1030
CL_DEVICE_PLATFORM = 0x1031
CL_DEVICE_OPENCL_C_VERSION = 0x103D
LOCAL_MEM_TYPES = {"CL_NONE": 0, "CL_LOCAL": 1, "CL_GLOBAL": 2}
CL_FP_DENORM = 1 << 0
CL_FP_ROUND_TO_NEAREST = 1 << 2
CL_FP_ROUND_TO_ZERO = 1 << 3
CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7

CL_CONTEXT_DEVICES = 0x1081
CL_CONTEXT_PLATFORM = 0x1084
CL_GL_CONTEXT_KHR = 0x2008
CL_EGL_DISPLAY_KHR = 0x2009

CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1 << 0
CL_QUEUE_PROFILING_ENABLE = 1 << 1
CL_QUEUE_CONTEXT = 0x1090
CL_QUEUE_DEVICE = 0x1091
CL_QUEUE_PROPERTIES = 0x1093

CL_MEM_READ_WRITE = 1 << 0
CL_MEM_WRITE_ONLY = 1 << 1
CL_MEM_READ_ONLY = 1 << 2
CL_MEM_ALLOC_HOST_PTR = 1 << 4
CL_MEM_COPY_HOST_PTR = 1 << 5
CL_MAP_READ = 1 << 0
CL_MAP_WRITE = 1 << 1
CL_BUFFER_CREATE_TYPE_REGION = 0x1220

CL_RGBA = 0x10B5
CL_HALF_FLOAT = 0x10DD
CL_FLOAT = 0x10DE
CL_MEM_OBJECT_BUFFER = 0x10F0
CL_MEM_OBJECT_IMAGE2D = 0x10F1
CL_MEM_TYPE = 0x1100
CL_MEM_FLAGS = 0x1101
CL_MEM_SIZE = 0x1102
CL_MEM_CONTEXT = 0x1106
CL_IMAGE_FORMAT = 0x1110
CL_IMAGE_WIDTH = 0x1114
CL_IMAGE_HEIGHT = 0x1115

CL_PROGRAM_DEVICES = 0x1163
CL_PROGRAM_BINARY_SIZES = 0x1165
CL_PROGRAM_BINARIES = 0x1166
CL_PROGRAM_KERNEL_NAMES = 0x1168
CL_PROGRAM_BUILD_LOG = 0x1183
CL_KERNEL_WORK_GROUP_SIZE = 0x11B0

CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3
CL_COMPLETE = 0
CL_PROFILING_COMMAND_START = 0x1282
CL_PROFILING_COMMAND_END = 0x1283


class ImageFormat(ctypes.Structure):
    _fields_ = [("image_channel_order", cl_uint), ("image_channel_data_type", cl_uint)]


class ImageDesc(ctypes.Structure):
    _fields_ = [
        ("image_type", cl_uint),
        ("image_width", c_size_t),
        ("image_height", c_size_t),
        ("image_depth", c_size_t),
        ("image_array_size", c_size_t),
        ("image_row_pitch", c_size_t),
        ("image_slice_pitch", c_size_t),
        ("num_mip_levels", cl_uint),
        ("num_samples", cl_uint),
        ("buffer", cl_mem),
    ]


class BufferRegion(ctypes.Structure):
    _fields_ = [("origin", c_size_t), ("size", c_size_t)]


# The runs of parameters that many prototypes end with.
_INFO = (cl_uint, c_size_t, c_void_p, POINTER(c_size_t))  # name, size, value, size returned
_EVENTS = (cl_uint, POINTER(cl_event), POINTER(cl_event))  # wait list, event returned
_STATUS = POINTER(cl_int)
_SIZES = POINTER(c_size_t)
_CreateEventFromEglSync = ctypes.CFUNCTYPE(cl_event, cl_context, c_void_p, c_void_p, _STATUS)


class OpenCL(Library):
    """The ICD loader, or a vendor's library that exports the API itself."""

    title = "OpenCL"
    get_driver = system.by_system(
        linux="install ocl-icd-libopencl1 and your GPU's driver, or pocl-opencl-icd to use the CPU",
        macos="use the backend webgpu, which runs on Metal",
        windows="install your GPU's driver from its maker",
    )
    cure = f"{get_driver}, or set LITEPROBE_OPENCL_LIB"
    variable = "LITEPROBE_OPENCL_LIB"
    vendor_sonames = (
        "libOpenCL-pixel.so",
        "libOpenCL-car.so",
        "libGLES_mali.so",
        "libmali.so",
        "libPVROCL.so",
    )
    linux_sonames = ("libOpenCL.so.1", "libOpenCL.so", *vendor_sonames)
    sonames = system.by_system(
        linux=linux_sonames,
        macos=("/System/Library/Frameworks/OpenCL.framework/OpenCL",),
        windows=("OpenCL.dll",),
    )

    clGetPlatformIDs = Function(cl_int, cl_uint, POINTER(cl_platform_id), POINTER(cl_uint))
    clGetPlatformInfo = Function(cl_int, cl_platform_id, *_INFO)
    clGetDeviceIDs = Function(
        cl_int, cl_platform_id, cl_bitfield, cl_uint, POINTER(cl_device_id), POINTER(cl_uint)
    )
    clGetDeviceInfo = Function(cl_int, cl_device_id, *_INFO)
    clGetExtensionFunctionAddressForPlatform = Function(c_void_p, cl_platform_id, c_char_p)

    clCreateContext = Function(
        cl_context,
        POINTER(cl_context_properties),
        cl_uint,
        POINTER(cl_device_id),
        c_void_p,
        c_void_p,
        _STATUS,
    )
    clRetainContext = Function(cl_int, cl_context)
    clReleaseContext = Function(cl_int, cl_context)
    clGetContextInfo = Function(cl_int, cl_context, *_INFO)

    clCreateCommandQueue = Function(cl_command_queue, cl_context, cl_device_id, cl_bitfield, _STATUS)
    clRetainCommandQueue = Function(cl_int, cl_command_queue)
    clReleaseCommandQueue = Function(cl_int, cl_command_queue)
    clGetCommandQueueInfo = Function(cl_int, cl_command_queue, *_INFO)
    clFlush = Function(cl_int, cl_command_queue)
    clFinish = Function(cl_int, cl_command_queue)

    clCreateBuffer = Function(cl_mem, cl_context, cl_bitfield, c_size_t, c_void_p, _STATUS)
    clCreateSubBuffer = Function(cl_mem, cl_mem, cl_bitfield, cl_uint, POINTER(BufferRegion), _STATUS)
    clCreateImage = Function(
        cl_mem, cl_context, cl_bitfield, POINTER(ImageFormat), POINTER(ImageDesc), c_void_p, _STATUS
    )
    clRetainMemObject = Function(cl_int, cl_mem)
    clReleaseMemObject = Function(cl_int, cl_mem)
    clGetMemObjectInfo = Function(cl_int, cl_mem, *_INFO)
    clGetImageInfo = Function(cl_int, cl_mem, *_INFO)
    clGetSupportedImageFormats = Function(
        cl_int, cl_context, cl_bitfield, cl_uint, cl_uint, POINTER(ImageFormat), POINTER(cl_uint)
    )

    clCreateProgramWithSource = Function(cl_program, cl_context, cl_uint, POINTER(c_char_p), _SIZES, _STATUS)
    clCreateProgramWithBinary = Function(
        cl_program, cl_context, cl_uint, POINTER(cl_device_id), _SIZES, POINTER(c_char_p), _STATUS, _STATUS
    )
    clBuildProgram = Function(
        cl_int, cl_program, cl_uint, POINTER(cl_device_id), c_char_p, c_void_p, c_void_p
    )
    clReleaseProgram = Function(cl_int, cl_program)
    clGetProgramInfo = Function(cl_int, cl_program, *_INFO)
    clGetProgramBuildInfo = Function(cl_int, cl_program, cl_device_id, *_INFO)

    clCreateKernel = Function(cl_kernel, cl_program, c_char_p, _STATUS)
    clReleaseKernel = Function(cl_int, cl_kernel)
    clSetKernelArg = Function(cl_int, cl_kernel, cl_uint, c_size_t, c_void_p)
    clGetKernelWorkGroupInfo = Function(cl_int, cl_kernel, cl_device_id, *_INFO)

    clCreateUserEvent = Function(cl_event, cl_context, _STATUS)
    clSetUserEventStatus = Function(cl_int, cl_event, cl_int)
    clWaitForEvents = Function(cl_int, cl_uint, POINTER(cl_event))
    clReleaseEvent = Function(cl_int, cl_event)
    clGetEventInfo = Function(cl_int, cl_event, *_INFO)
    clGetEventProfilingInfo = Function(cl_int, cl_event, *_INFO)

    clEnqueueReadBuffer = Function(
        cl_int, cl_command_queue, cl_mem, cl_bool, c_size_t, c_size_t, c_void_p, *_EVENTS
    )
    clEnqueueWriteBuffer = Function(
        cl_int, cl_command_queue, cl_mem, cl_bool, c_size_t, c_size_t, c_void_p, *_EVENTS
    )
    clEnqueueCopyBuffer = Function(
        cl_int, cl_command_queue, cl_mem, cl_mem, c_size_t, c_size_t, c_size_t, *_EVENTS
    )
    clEnqueueReadImage = Function(
        cl_int, cl_command_queue, cl_mem, cl_bool, _SIZES, _SIZES, c_size_t, c_size_t, c_void_p, *_EVENTS
    )
    clEnqueueWriteImage = Function(
        cl_int, cl_command_queue, cl_mem, cl_bool, _SIZES, _SIZES, c_size_t, c_size_t, c_void_p, *_EVENTS
    )
    clEnqueueMapBuffer = Function(
        c_void_p, cl_command_queue, cl_mem, cl_bool, cl_bitfield, c_size_t, c_size_t, *_EVENTS, _STATUS
    )
    clEnqueueUnmapMemObject = Function(cl_int, cl_command_queue, cl_mem, c_void_p, *_EVENTS)
    clEnqueueNDRangeKernel = Function(
        cl_int, cl_command_queue, cl_kernel, cl_uint, _SIZES, _SIZES, _SIZES, *_EVENTS
    )
    clEnqueueMarkerWithWaitList = Function(cl_int, cl_command_queue, *_EVENTS)
    clEnqueueBarrierWithWaitList = Function(cl_int, cl_command_queue, *_EVENTS)

    clCreateFromGLBuffer = Function(cl_mem, cl_context, cl_bitfield, cl_uint, _STATUS)
    clEnqueueAcquireGLObjects = Function(cl_int, cl_command_queue, cl_uint, POINTER(cl_mem), *_EVENTS)
    clEnqueueReleaseGLObjects = Function(cl_int, cl_command_queue, cl_uint, POINTER(cl_mem), *_EVENTS)

    def address(self, symbol: str) -> int | None:
        found: int | None = self._pixel_loader(symbol.encode()) if self._pixel_loader else None
        return found or self.exported(symbol)

    def egl_event_maker(self, platform: int) -> Any:
        """The platform's clCreateEventFromEGLSyncKHR."""
        address = self.clGetExtensionFunctionAddressForPlatform(platform, b"clCreateEventFromEGLSyncKHR")
        if not address:
            raise UnavailableError("the OpenCL driver lists cl_khr_egl_event, but lacks its function")
        return _CreateEventFromEglSync(address)

    @cached_property
    def _pixel_loader(self) -> Any:
        """Pixel phones and Android Automotive hand out the API through a function, once it is enabled."""
        enable, load = self.exported("enableOpenCL"), self.exported("loadOpenCLPointer")
        if not (enable and load):
            return None
        ctypes.CFUNCTYPE(None)(enable)()
        return ctypes.CFUNCTYPE(c_void_p, c_char_p)(load)
