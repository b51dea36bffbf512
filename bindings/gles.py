"""The compute side of OpenGL ES 3.1, with the extensions for debug output and persistent mapping."""

from __future__ import annotations

from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_float,
    c_int,
    c_int64,
    c_ssize_t,
    c_ubyte,
    c_uint,
    c_uint64,
    c_void_p,
)

from .egl import Egl
from .loader import Function, Library

GLenum = GLuint = GLbitfield = c_uint
GLint = GLsizei = c_int
GLboolean = c_ubyte
GLintptr = GLsizeiptr = c_ssize_t
GLsync = c_void_p
GLDEBUGPROC = CFUNCTYPE(None, GLenum, GLenum, GLuint, GLenum, GLsizei, c_char_p, c_void_p)

GL_VENDOR = 0x1F00
GL_RENDERER = 0x1F01
GL_VERSION = 0x1F02
GL_EXTENSIONS = 0x1F03
GL_NUM_EXTENSIONS = 0x821D

GL_MAX_TEXTURE_SIZE = 0x0D33
GL_MAX_RENDERBUFFER_SIZE = 0x84E8
GL_MAX_VIEWPORT_DIMS = 0x0D3A
GL_MAX_SHADER_STORAGE_BLOCK_SIZE = 0x90DE
GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS = 0x90DB
GL_MAX_COMPUTE_IMAGE_UNIFORMS = 0x91BD
GL_MAX_COMPUTE_SHARED_MEMORY_SIZE = 0x8262
GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS = 0x90EB
GL_MAX_COMPUTE_WORK_GROUP_COUNT = 0x91BE
GL_MAX_COMPUTE_WORK_GROUP_SIZE = 0x91BF
GL_SHADER_STORAGE_BUFFER_OFFSET_ALIGNMENT = 0x90DF

GL_SHADER_STORAGE_BUFFER = 0x90D2
GL_SHADER_STORAGE_BUFFER_BINDING = 0x90D3
GL_SHADER_STORAGE_BUFFER_START = 0x90D4
GL_SHADER_STORAGE_BUFFER_SIZE = 0x90D5
GL_COPY_READ_BUFFER = 0x8F36
GL_COPY_WRITE_BUFFER = 0x8F37
GL_BUFFER_SIZE = 0x8764
GL_DYNAMIC_COPY = 0x88EA
GL_MAP_READ_BIT = 0x0001
GL_MAP_WRITE_BIT = 0x0002
GL_MAP_PERSISTENT_BIT_EXT = 0x0040
GL_MAP_COHERENT_BIT_EXT = 0x0080
GL_DYNAMIC_STORAGE_BIT_EXT = 0x0100
GL_CLIENT_STORAGE_BIT_EXT = 0x0200

GL_TEXTURE_2D = 0x0DE1
GL_TEXTURE_BINDING_2D = 0x8069
GL_TEXTURE_MAG_FILTER = 0x2800
GL_TEXTURE_MIN_FILTER = 0x2801
GL_TEXTURE_WRAP_S = 0x2802
GL_TEXTURE_WRAP_T = 0x2803
GL_NEAREST = 0x2600
GL_CLAMP_TO_EDGE = 0x812F
GL_RGBA = 0x1908
GL_RGBA32F = 0x8814
GL_RGBA16F = 0x881A
GL_FLOAT = 0x1406
GL_READ_WRITE = 0x88BA
GL_IMAGE_BINDING_NAME = 0x8F3A
GL_IMAGE_BINDING_LEVEL = 0x8F3B
GL_IMAGE_BINDING_LAYERED = 0x8F3C
GL_IMAGE_BINDING_LAYER = 0x8F3D
GL_IMAGE_BINDING_ACCESS = 0x8F3E
GL_IMAGE_BINDING_FORMAT = 0x906E
GL_DRAW_FRAMEBUFFER = 0x8CA9
GL_DRAW_FRAMEBUFFER_BINDING = 0x8CA6
GL_READ_FRAMEBUFFER = 0x8CA8
GL_READ_FRAMEBUFFER_BINDING = 0x8CAA
GL_COLOR_ATTACHMENT0 = 0x8CE0
GL_COLOR = 0x1800
GL_VIEWPORT = 0x0BA2

GL_COMPUTE_SHADER = 0x91B9
GL_COMPILE_STATUS = 0x8B81
GL_LINK_STATUS = 0x8B82
GL_CURRENT_PROGRAM = 0x8B8D
GL_SHADER_STORAGE_BARRIER_BIT = 0x00002000
GL_BUFFER_UPDATE_BARRIER_BIT = 0x00000200
GL_TEXTURE_FETCH_BARRIER_BIT = 0x00000008
GL_ALL_BARRIER_BITS = 0xFFFFFFFF

GL_ACTIVE_UNIFORMS = 0x8B86
GL_SHADER_SOURCE_LENGTH = 0x8B88
GL_SHADER_STORAGE_BLOCK = 0x92E6
GL_ACTIVE_RESOURCES = 0x92F5
GL_BUFFER_BINDING = 0x9302
GL_TEXTURE_2D_ARRAY = 0x8C1A
GL_TEXTURE_WIDTH = 0x1000
GL_TEXTURE_HEIGHT = 0x1001
GL_TEXTURE_DEPTH = 0x8071
GL_INT = 0x1404
GL_UNSIGNED_INT = 0x1405
GL_FLOAT_VEC2 = 0x8B50
GL_FLOAT_VEC3 = 0x8B51
GL_FLOAT_VEC4 = 0x8B52
GL_INT_VEC2 = 0x8B53
GL_INT_VEC3 = 0x8B54
GL_INT_VEC4 = 0x8B55
GL_UNSIGNED_INT_VEC2 = 0x8DC6
GL_UNSIGNED_INT_VEC3 = 0x8DC7
GL_UNSIGNED_INT_VEC4 = 0x8DC8
GL_IMAGE_2D = 0x904D
GL_IMAGE_2D_ARRAY = 0x9053

GL_SYNC_GPU_COMMANDS_COMPLETE = 0x9117
GL_ALREADY_SIGNALED = 0x911A
GL_TIMEOUT_EXPIRED = 0x911B
GL_TIMEOUT_IGNORED = 0xFFFFFFFFFFFFFFFF

GL_DEBUG_OUTPUT_KHR = 0x92E0
GL_DEBUG_OUTPUT_SYNCHRONOUS_KHR = 0x8242
GL_DEBUG_SOURCE_APPLICATION_KHR = 0x824A
GL_DEBUG_TYPE_ERROR_KHR = 0x824C
GL_DEBUG_TYPE_UNDEFINED_BEHAVIOR_KHR = 0x824E
GL_DEBUG_SEVERITY_HIGH_KHR = 0x9146
GL_DONT_CARE = 0x1100

ERROR_NAMES = {
    0x0500: "GL_INVALID_ENUM",
    0x0501: "GL_INVALID_VALUE",
    0x0502: "GL_INVALID_OPERATION",
    0x0505: "GL_OUT_OF_MEMORY",
    0x0506: "GL_INVALID_FRAMEBUFFER_OPERATION",
    0x0507: "GL_CONTEXT_LOST",
}


class Gles(Library):
    title = "OpenGL ES"
    cure = Egl.cure
    sonames = ("libGLESv2.so.2", "libGLESv3.so", "libGLESv2.so")

    glGetError = Function(GLenum)
    glGetString = Function(c_char_p, GLenum)
    glGetStringi = Function(c_char_p, GLenum, GLuint)
    glGetIntegerv = Function(None, GLenum, POINTER(GLint))
    glGetInteger64v = Function(None, GLenum, POINTER(c_int64))
    glGetInteger64i_v = Function(None, GLenum, GLuint, POINTER(c_int64))
    glEnable = Function(None, GLenum)
    glFlush = Function(None)
    glFinish = Function(None)

    glGenBuffers = Function(None, GLsizei, POINTER(GLuint))
    glDeleteBuffers = Function(None, GLsizei, POINTER(GLuint))
    glIsBuffer = Function(GLboolean, GLuint)
    glBindBuffer = Function(None, GLenum, GLuint)
    glBindBufferBase = Function(None, GLenum, GLuint, GLuint)
    glBindBufferRange = Function(None, GLenum, GLuint, GLuint, GLintptr, GLsizeiptr)
    glBufferData = Function(None, GLenum, GLsizeiptr, c_void_p, GLenum)
    glBufferSubData = Function(None, GLenum, GLintptr, GLsizeiptr, c_void_p)
    glCopyBufferSubData = Function(None, GLenum, GLenum, GLintptr, GLintptr, GLsizeiptr)
    glGetBufferParameteri64v = Function(None, GLenum, GLenum, POINTER(c_int64))
    glMapBufferRange = Function(c_void_p, GLenum, GLintptr, GLsizeiptr, GLbitfield)
    glUnmapBuffer = Function(GLboolean, GLenum)

    glGenTextures = Function(None, GLsizei, POINTER(GLuint))
    glDeleteTextures = Function(None, GLsizei, POINTER(GLuint))
    glIsTexture = Function(GLboolean, GLuint)
    glBindTexture = Function(None, GLenum, GLuint)
    glTexParameteri = Function(None, GLenum, GLenum, GLint)
    glTexStorage2D = Function(None, GLenum, GLsizei, GLenum, GLsizei, GLsizei)
    glTexSubImage2D = Function(None, GLenum, GLint, GLint, GLint, GLsizei, GLsizei, GLenum, GLenum, c_void_p)
    glBindImageTexture = Function(None, GLuint, GLuint, GLint, GLboolean, GLint, GLenum, GLenum)

    glGenFramebuffers = Function(None, GLsizei, POINTER(GLuint))
    glBindFramebuffer = Function(None, GLenum, GLuint)
    glFramebufferTexture2D = Function(None, GLenum, GLenum, GLenum, GLuint, GLint)
    glClearBufferfv = Function(None, GLenum, GLint, POINTER(c_float))
    glViewport = Function(None, GLint, GLint, GLsizei, GLsizei)

    glCreateShader = Function(GLuint, GLenum)
    glDeleteShader = Function(None, GLuint)
    glShaderSource = Function(None, GLuint, GLsizei, POINTER(c_char_p), POINTER(GLint))
    glCompileShader = Function(None, GLuint)
    glGetShaderiv = Function(None, GLuint, GLenum, POINTER(GLint))
    glGetShaderInfoLog = Function(None, GLuint, GLsizei, POINTER(GLsizei), c_char_p)
    glCreateProgram = Function(GLuint)
    glDeleteProgram = Function(None, GLuint)
    glIsProgram = Function(GLboolean, GLuint)
    glAttachShader = Function(None, GLuint, GLuint)
    glLinkProgram = Function(None, GLuint)
    glGetProgramiv = Function(None, GLuint, GLenum, POINTER(GLint))
    glGetProgramInfoLog = Function(None, GLuint, GLsizei, POINTER(GLsizei), c_char_p)
    glUseProgram = Function(None, GLuint)
    glUniform1i = Function(None, GLint, GLint)
    glUniform1f = Function(None, GLint, c_float)
    glDispatchCompute = Function(None, GLuint, GLuint, GLuint)
    glMemoryBarrier = Function(None, GLbitfield)

    glGetAttachedShaders = Function(None, GLuint, GLsizei, POINTER(GLsizei), POINTER(GLuint))
    glGetShaderSource = Function(None, GLuint, GLsizei, POINTER(GLsizei), c_char_p)
    glGetActiveUniform = Function(
        None, GLuint, GLuint, GLsizei, POINTER(GLsizei), POINTER(GLint), POINTER(GLenum), c_char_p
    )
    glGetUniformLocation = Function(GLint, GLuint, c_char_p)
    glGetUniformfv = Function(None, GLuint, GLint, c_void_p)
    glGetUniformiv = Function(None, GLuint, GLint, c_void_p)
    glGetUniformuiv = Function(None, GLuint, GLint, c_void_p)
    glGetProgramInterfaceiv = Function(None, GLuint, GLenum, GLenum, POINTER(GLint))
    glGetProgramResourceiv = Function(
        None, GLuint, GLenum, GLuint, GLsizei, POINTER(GLenum), GLsizei, POINTER(GLsizei), POINTER(GLint)
    )
    glGetTexLevelParameteriv = Function(None, GLenum, GLint, GLenum, POINTER(GLint))
    glFramebufferTextureLayer = Function(None, GLenum, GLenum, GLuint, GLint, GLint)
    glReadPixels = Function(None, GLint, GLint, GLsizei, GLsizei, GLenum, GLenum, c_void_p)

    glFenceSync = Function(GLsync, GLenum, GLbitfield)
    glDeleteSync = Function(None, GLsync)
    glIsSync = Function(GLboolean, GLsync)
    glClientWaitSync = Function(GLenum, GLsync, GLbitfield, c_uint64)
    glWaitSync = Function(None, GLsync, GLbitfield, c_uint64)

    # GL_EXT_buffer_storage
    glBufferStorageEXT = Function(None, GLenum, GLsizeiptr, c_void_p, GLbitfield)

    # GL_KHR_debug
    glDebugMessageCallbackKHR = Function(None, GLDEBUGPROC, c_void_p)
    glDebugMessageControlKHR = Function(None, GLenum, GLenum, GLenum, GLsizei, POINTER(GLuint), GLboolean)
    glDebugMessageInsertKHR = Function(None, GLenum, GLenum, GLuint, GLenum, GLsizei, c_char_p)

    def address(self, symbol: str) -> int | None:
        """EGL hands out an address for any name, so look at the extension string before calling one."""
        return self.exported(symbol) or Egl.get().eglGetProcAddress(symbol.encode())
