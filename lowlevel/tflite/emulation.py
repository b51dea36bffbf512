"""OpenCL C to put before the accelerator's kernels, for what a phone's compiler has and a desk's lacks.

A line that starts with /*WORD*/ goes only before the kernels that hold WORD, which keeps them quick to build.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

_WIDTHS = ("", "2", "3", "4", "8", "16")
_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
# The widths and the form in half.cl, and the functions that have them.
# Only Adreno's compiler takes half in the native_ functions, and the accelerator relies on that.
_FUNCTIONS = {
    ("ALL", "ONE"): """acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt ceil cos cosh cospi degrees
        erf erfc exp exp2 exp10 expm1 fabs floor lgamma log log2 log10 log1p logb radians rint round rsqrt
        sign sin sinh sinpi sqrt tan tanh tanpi tgamma trunc native_cos native_exp native_exp2 native_exp10
        native_log native_log2 native_log10 native_recip native_rsqrt native_sin native_sqrt native_tan""",
    ("ALL", "TWO"): """atan2 atan2pi copysign fdim fmax fmin fmod hypot max maxmag min minmag pow powr
        remainder step native_divide native_powr""",
    ("ALL", "THREE"): "clamp fma mad mix smoothstep",
    ("ALL", "WITH_INT"): "ldexp pown rootn",
    ("ALL", "TEST"): "isfinite isinf isnan signbit",
    ("ALL", "TEST_TWO"): """isequal isnotequal isgreater isgreaterequal isless islessequal islessgreater
        isordered isunordered""",
    ("ALL", "SELECT"): "select",
    ("ALL", "COPY"): "async_work_group_copy",
    ("SHORT", "ONE"): "normalize",
    ("SHORT", "MEASURE"): "length",
    ("SHORT", "MEASURE_TWO"): "distance dot",
    ("VECTORS", "VS"): "fmax fmin max min",
    ("VECTORS", "SV"): "step",
    ("VECTORS", "VSS"): "clamp",
    ("VECTORS", "VVS"): "mix",
    ("VECTORS", "SSV"): "smoothstep",
}

# Qualcomm's kernels load weights into a constant cache, which `weights_cache` points into. Here it points at
# the weights themselves. Qualcomm documents none of this, so the meaning is inferred from the kernels.
ADRENO_PRELUDE = """
#define qcom_get_physical_sub_group_id() 0
#define qcom_sub_group_sync(flags)
#define qcom_sub_group_constant_load4(cache, from, at, offset, count) \\
  weights_cache = (__typeof__(weights_cache))((from) + (offset))
#define qcom_sub_group_constant_load8 qcom_sub_group_constant_load4
/*__asm__*/ #define __asm__
/*__asm__*/ #define __volatile__(addresses_the_cache)
"""

# A kernel that was captured with the emulation may be replayed on a driver that has half.
HALF_END = "#endif /* LP_HAS_HALF */\n"


@cache
def half_prelude() -> str:
    lines = (f"/*{word}*/ {line}\n" for word, line in _half_functions())
    return f"#ifndef LP_HAS_HALF\n{Path(__file__).with_name('half.cl').read_text()}{''.join(lines)}{HALF_END}"


def _half_functions() -> Iterator[tuple[str, str]]:
    for (widths, form), names in _FUNCTIONS.items():
        for name in names.split():
            yield name, f"LP_{widths}(LP_{form}, {name})"
    for n in _WIDTHS[1:]:
        load, store = f"vload{n}", f"vstore{n}"
        yield load, f"LP_SPACES(LP_LOAD_FROM, {load}, {n}) LP_LOAD_FROM({load}, {n}, __constant)"
        yield store, f"LP_SPACES(LP_STORE_TO, {store}, {n})"
    yield "read_imageh", "LP_READS(image2d_t, 2) LP_READS(image2d_array_t, 4) LP_READS(image3d_t, 4)"
    yield "read_imageh", "LP_READ(image1d_buffer_t, int)"
    for n in _WIDTHS:
        # The first is always there, since convert_half takes half too.
        yield "", f"LP float{n} convert_float{n}(half{n} v) {{ return lp_up(v); }}"
        for name in (f"convert_half{n}", f"convert_half{n}_rte"):
            yield name, f"#undef {name}"
            yield name, f"#define {name}(v) lp_down(convert_float{n}(v))"
        for kind, saturation, rounding in product(_INTEGERS, ("", "_sat"), ("", "_rte")):
            name = f"convert_{kind}{n}{saturation}{rounding}"
            yield name, f"LP {kind}{n} {name}(half{n} v) {{ return {name}(lp_up(v)); }}"
        for kind in ("half", "float", *_INTEGERS):
            yield f"as_{kind}{n}", f"#undef as_{kind}{n}"
            yield f"as_{kind}{n}", f"#define as_{kind}{n}(v) LP_BITS(v, {kind}{n})"
