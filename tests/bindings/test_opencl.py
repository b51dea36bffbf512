"""The OpenCL declarations against Khronos's headers, as a C compiler reads them."""

import ctypes
import re
from pathlib import Path

from liteprobe.bindings import opencl
from liteprobe.bindings.loader import Function

HEADERS = ("cl.h", "cl_gl.h", "cl_egl.h", "cl_ext.h")


def test_constants_structs_and_prototypes_match_the_headers(compile_c, tmp_path):
    constants = {name: value for name, value in vars(opencl).items() if name.startswith("CL_")}
    constants |= {name: code for code, name in opencl.ERRORS.items()}
    claims = [f"{name} == {value}" for name, value in constants.items()]
    structs = {
        "cl_image_format": opencl.ImageFormat,
        "cl_image_desc": opencl.ImageDesc,
        "cl_buffer_region": opencl.BufferRegion,
    }
    for name, struct in structs.items():
        claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        claims += [
            f"offsetof({name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_
        ]

    text = "".join(Path("/usr/include/CL", header).read_text() for header in HEADERS[:2])
    text = re.sub(r"(?s)/\*.*?\*/", "", text)
    text = re.sub(r"(?s)void\s*\(\s*CL_CALLBACK.*?\)\s*\(.*?\)", "void* callback", text)
    for name, function in vars(opencl.OpenCL).items():
        if isinstance(function, Function):
            result, parameters = re.search(
                rf"(?s)CL_API_ENTRY([^;]*?)CL_API_CALL\s+{name}\((.*?)\)", text
            ).groups()
            kinds = [
                re.sub(r"CL_\w+", "", result),
                *(re.sub(r"\w+\s*$", "", p) for p in parameters.split(",")),
            ]
            for kind, ours in zip(kinds, (function.result, *function.arguments), strict=True):
                claims.append(f"sizeof({' '.join(kind.split())}) == {ctypes.sizeof(ours)} /* {name} */")

    lines = [
        "#define CL_TARGET_OPENCL_VERSION 120",
        "#include <stddef.h>",
        *(f"#include <CL/{h}>" for h in HEADERS),
    ]
    source = tmp_path / "claims.c"
    source.write_text("\n".join([*lines, *(f'_Static_assert({claim}, "");' for claim in claims)]))
    assert len(claims) > 300
    assert compile_c(source).exists()
