/* cl_khr_fp16, for a compiler that can compute in half and doesn't offer to. The operators are the compiler's
 * own, so each is rounded to half. A built-in function is computed in float and rounded once.
 * emulation.py lists the functions of each form. No macro is variadic, since OpenCL C 2.0 forbids that. */
#ifndef __NV_CL_C_VERSION
#pragma OPENCL EXTENSION cl_khr_fp16 : begin /* declares the extension to clang */
#pragma OPENCL EXTENSION cl_khr_fp16 : end
#endif
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#ifndef __NV_CL_C_VERSION
typedef half half2 __attribute__((ext_vector_type(2)));
typedef half half3 __attribute__((ext_vector_type(3)));
typedef half half4 __attribute__((ext_vector_type(4)));
typedef half half8 __attribute__((ext_vector_type(8)));
typedef half half16 __attribute__((ext_vector_type(16)));
#endif
#ifndef HALF_MAX
#define HALF_MAX ((half)65504.0f)
#define HALF_MIN ((half)0x1p-14f)
#define HALF_EPSILON ((half)0x1p-10f)
#endif

#ifdef __NV_CL_C_VERSION
#define LP static inline __attribute__((overloadable, always_inline))
#else /* Without its optimizer, PoCL keeps what is inlined on the stack once for each work item, and runs out. */
#define LP static __attribute__((overloadable, noinline))
#endif
#define LP_CAST(f, to, from) \
  LP to f(from v) { return (to)v; } \
  LP to##2 f(from##2 v) { return (to##2)((to)v.x, (to)v.y); } \
  LP to##3 f(from##3 v) { return (to##3)((to)v.x, (to)v.y, (to)v.z); } \
  LP to##4 f(from##4 v) { return (to##4)((to)v.x, (to)v.y, (to)v.z, (to)v.w); } \
  LP to##8 f(from##8 v) { return (to##8)(f(v.lo), f(v.hi)); } \
  LP to##16 f(from##16 v) { return (to##16)(f(v.lo), f(v.hi)); }
LP_CAST(lp_up, float, half)
LP_CAST(lp_down, half, float)

/* The widths that a form is defined for. */
#define LP_VECTORS(form, f) form(f, 2) form(f, 3) form(f, 4) form(f, 8) form(f, 16)
#define LP_ALL(form, f) form(f, ) LP_VECTORS(form, f)
#define LP_SHORT(form, f) form(f, ) form(f, 2) form(f, 3) form(f, 4)

#define LP_ONE(f, n) LP half##n f(half##n a) { return lp_down(f(lp_up(a))); }
#define LP_TWO(f, n) LP half##n f(half##n a, half##n b) { return lp_down(f(lp_up(a), lp_up(b))); }
#define LP_THREE(f, n) LP half##n f(half##n a, half##n b, half##n c) { return lp_down(f(lp_up(a), lp_up(b), lp_up(c))); }
#define LP_WITH_INT(f, n) LP half##n f(half##n a, int##n b) { return lp_down(f(lp_up(a), b)); }
#define LP_MEASURE(f, n) LP half f(half##n a) { return lp_down(f(lp_up(a))); }
#define LP_MEASURE_TWO(f, n) LP half f(half##n a, half##n b) { return lp_down(f(lp_up(a), lp_up(b))); }

/* V stands for a vector among the arguments, and S for a scalar. */
#define LP_VS(f, n) LP half##n f(half##n a, half b) { return f(a, (half##n)(b)); }
#define LP_SV(f, n) LP half##n f(half a, half##n b) { return f((half##n)(a), b); }
#define LP_VSS(f, n) LP half##n f(half##n a, half b, half c) { return f(a, (half##n)(b), (half##n)(c)); }
#define LP_VVS(f, n) LP half##n f(half##n a, half##n b, half c) { return f(a, b, (half##n)(c)); }
#define LP_SSV(f, n) LP half##n f(half a, half b, half##n c) { return f((half##n)(a), (half##n)(b), c); }

/* A test gives an int for a scalar, and shorts for a vector. */
LP int lp_truth(int v) { return v; }
#define LP_TRUTH(f, n) LP short##n f(int##n v) { return convert_short##n(v); }
LP_VECTORS(LP_TRUTH, lp_truth)
#define LP_TRUTHS(n) __typeof__(lp_truth((int##n)(0)))
#define LP_TEST(f, n) LP LP_TRUTHS(n) f(half##n a) { return lp_truth(f(lp_up(a))); }
#define LP_TEST_TWO(f, n) LP LP_TRUTHS(n) f(half##n a, half##n b) { return lp_truth(f(lp_up(a), lp_up(b))); }
#define LP_SELECT(f, n) \
  LP half##n f(half##n a, half##n b, short##n c) { return lp_down(f(lp_up(a), lp_up(b), convert_int##n(c))); } \
  LP half##n f(half##n a, half##n b, ushort##n c) { return f(a, b, as_short##n(c)); }

/* Memory is moved as ushorts. */
#define LP_BITS(v, type) __builtin_astype((v), type)
#define LP_LOAD_FROM(f, n, space) \
  LP half##n f(size_t at, const space half *p) { return LP_BITS(f(at, (const space ushort *)p), half##n); }
#define LP_STORE_TO(f, n, space) \
  LP void f(half##n v, size_t at, space half *p) { f(LP_BITS(v, ushort##n), at, (space ushort *)p); }
#define LP_SPACES(form, f, n) form(f, n, __global) form(f, n, __local) form(f, n, __private)
#define LP_COPY_BETWEEN(f, n, to, from) \
  LP event_t f(to half##n *a, const from half##n *b, size_t count, event_t event) { \
    return f((to ushort##n *)a, (const from ushort##n *)b, count, event); \
  }
#define LP_COPY(f, n) LP_COPY_BETWEEN(f, n, __local, __global) LP_COPY_BETWEEN(f, n, __global, __local)

#define LP_READ(image, at) LP half4 lp_read(__read_only image i, at p) { return lp_down(read_imagef(i, p)); }
#define LP_SAMPLE(image, at) \
  LP half4 lp_read(__read_only image i, sampler_t s, at p) { return lp_down(read_imagef(i, s, p)); }
#define LP_READS(image, n) LP_READ(image, int##n) LP_SAMPLE(image, int##n) LP_SAMPLE(image, float##n)
#undef read_imageh
#undef write_imageh
#define read_imageh lp_read
#define write_imageh(image, at, v) write_imagef(image, at, lp_up(v))
