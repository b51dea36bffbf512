/* Given four integers and a scalar bound, Oclgrind reads that as a vector too, and gives garbage in all lanes but
 * the first. It runs a definition in place of its own. This file may come before OpenCL's header, or after it. */
#define LP_BUILT_IN __attribute__((overloadable))
#define LP_OF_INTEGERS(T, N) \
  typedef T lp_vector_##N __attribute__((ext_vector_type(4))); \
  lp_vector_##N LP_BUILT_IN min(lp_vector_##N, lp_vector_##N); \
  lp_vector_##N LP_BUILT_IN max(lp_vector_##N, lp_vector_##N); \
  lp_vector_##N LP_BUILT_IN min(lp_vector_##N x, T y) { return min(x, (lp_vector_##N)y); } \
  lp_vector_##N LP_BUILT_IN max(lp_vector_##N x, T y) { return max(x, (lp_vector_##N)y); } \
  lp_vector_##N LP_BUILT_IN clamp(lp_vector_##N x, T low, T high) { return min(max(x, low), high); }

LP_OF_INTEGERS(char, char)
LP_OF_INTEGERS(unsigned char, uchar)
LP_OF_INTEGERS(short, short)
LP_OF_INTEGERS(unsigned short, ushort)
LP_OF_INTEGERS(int, int)
LP_OF_INTEGERS(unsigned, uint)
