// What only NVIDIA's GPUs get, from compute capability 8.

// Its compiler would move four halves in two parts.
//@ WHOLE_HALVES
#undef GET4_HALF
#undef PUT4_HALF
INLINE float4 GET4_HALF(const __global half* p) {
  const uint2 bits = *(const __global uint2*)p;
  return vloada_half4(0, (const __private half*)&bits);
}
INLINE void PUT4_HALF(__global half* p, float4 v) {
  uint2 bits;
  vstorea_half4(v, 0, (__private half*)&bits);
  *(__global uint2*)p = bits;
}

// A chain's stages would wait for their constants one after another. This has them all sent to the cache at the start.
//@ FETCH_CONSTANTS
#pragma nounroll
  for (uint i = get_global_id(0) * 16; i < $floats; i += $items * 16) __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(constants + i));

// The rest is large products and attention on the tensor cores, which multiply halves and add in fp32.
//
// A warp is 8 lines by 4 columns of work items. In one step it multiplies 16 rows of 4 slices by the weights of 4 slices.
// Each work item brings its column's slice of two rows, and gets that of their sums. It also brings a fragment of the weights:
// those from its column's slice to channel `line / 2 * 4 + line % 2` of the 16, and then to the channel two further on.

//@ TENSOR_CORES
INLINE uint2 halves(float4 v) {
  uint low, high;
  __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(low) : "f"(v.y), "f"(v.x));
  __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(high) : "f"(v.w), "f"(v.z));
  return (uint2)(low, high);
}

INLINE float4 multiply_pair(float4 sums, uint2 upper, uint2 lower, uint2 weights) {
  float a = sums.x, b = sums.y, c = sums.z, d = sums.w;
  __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d)
               : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(weights.x), "r"(weights.y));
  return (float4)(a, b, c, d);
}

// The value of the work item whose column is this one's, exclusive-or `flip`.
INLINE float of_column(float v, int flip) {
  float other;
  __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(v), "r"(flip));
  return other;
}

//@ FRAGMENTS
#define MULTIPLY(upper_sum, lower_sum, upper, lower, fragment) {                                  \
    const float4 front = multiply_pair((float4)(upper_sum.xy, lower_sum.xy), upper, lower, fragment.xy); \
    const float4 back = multiply_pair((float4)(upper_sum.zw, lower_sum.zw), upper, lower, fragment.zw);  \
    upper_sum = (float4)(front.xy, back.xy), lower_sum = (float4)(front.zw, back.zw);             \
  }
// Where a slice of the weights to channel `c` lies among fragments, in units of four halves. They have `slices` slices.
#define IN_FRAGMENTS(slice, c, slices) \
  ((((slice) / 4 * ((slices) / 4) + (c) / 16) * 32 + (c) / 4 % 4 * 8 + (c) % 2 * 4 + (slice) % 4) * 2 + (c) / 2 % 2)

// As in blocked.cl. The weights are stored as fragments, and go straight into registers.
//@ TENSOR_PRODUCT
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
//+ OWN_BLOCK
  const uint column = member / 32 % ($columns / 4) * 4 + member % 4, line = member / (8 * $columns) * 8 + member / 4 % 8;
  const __global uint4* fragments = (const __global uint4*)$weights +
      (own_band * $chunks * $chunk + team * $steps) * $band * 2 + column / 4 * 32 + member % 32;
  uint4 now[$steps / 4][$wide], next[$steps / 4][$wide];
#pragma nounroll
  for (uint chunk = 0; chunk <= $chunks; ++chunk) {
    float4 patch[$patch_loads];
    if (chunk < $chunks) {
//+ NEXT_PATCH
#pragma unroll
      for (int step = 0; step < $steps / 4; ++step)
#pragma unroll
        for (int j = 0; j < $wide; ++j) next[step][j] = fragments[step * 4 * $band * 2 + j * $columns * 8];
      fragments += $chunk * $band * 2;
    }

    if (chunk > 0) {
      const __local uint2* left = (const __local uint2*)scratch + ((chunk - 1) % 2 * $tile + line) * $pitch + team * $steps + member % 4;
#pragma unroll
      for (int step = 0; step < $steps / 4; ++step)
#pragma unroll
        for (int r = 0; r < $run; r += 2) {
          const uint2 upper = left[r * $lines * $pitch + step * 4], lower = left[(r + 1) * $lines * $pitch + step * 4];
#pragma unroll
          for (int j = 0; j < $wide; ++j) MULTIPLY(sum[r][j], sum[r + 1][j], upper, lower, now[step][j])
        }
    }

    if (chunk < $chunks) {
#pragma unroll
      for (int load = 0; load < $patch_loads; ++load) {
        const uint i = id + load * $threads;
        if ($tile * $chunk % $threads == 0 || i < $tile * $chunk)
          ((__local uint2*)scratch)[(chunk % 2 * $tile + i / $chunk) * $pitch + i % $chunk] = halves(patch[load]);
      }
#pragma unroll
      for (int step = 0; step < $steps / 4; ++step)
#pragma unroll
        for (int j = 0; j < $wide; ++j) now[step][j] = next[step][j];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
//+ WRITE_SUMS
}

// As in attention.cl, with four columns, so that a row's scores stay in one warp's registers. A work item holds `$steps`
// slices of them. Local memory holds a block of the keys and one of the values, as fragments.
//@ TENSOR_ATTENTION
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  __local uint4 keys[$key_steps * $steps * 32], values[$steps * $wide * 32];
  const uint id = get_local_id(0), column = id % 4, line = id / 4;
//+ OWN_QUERIES
  uint2 queries[$run][$key_steps];
  float4 next_keys[$key_loads], next_values[$value_loads][4];
#pragma unroll
  for (int r = 0; r < $run; ++r)
#pragma unroll
    for (int s = 0; s < $key_steps; ++s) {
      const int x = min((int)(first + r * $lines + line), $width - 1), c = (s * 4 + column) * 4;
      queries[r][s] = halves(c < $in_channels ? keep($in0(n, y, x, c), LANES($in_channels, c), 0.0f) : (float4)0.0f);
    }

#pragma nounroll
  for (int done = -$block; done < $keys; done += $block) {
    if (done + $block < $keys) {
#pragma unroll
      for (int load = 0; load < $key_loads; ++load) {
        const uint i = id + load * $threads, token = done + $block + i / ($key_steps * 4), c = i % ($key_steps * 4) * 4;
        next_keys[load] = token < $keys && c < $in_channels ? keep($in1(n, y, token, c), LANES($in_channels, c), 0.0f) : (float4)0.0f;
      }
#pragma unroll
      for (int load = 0; load < $value_loads; ++load)
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) {
          const uint i = id + load * $threads, token = done + $block + (i / (4 * $band) * 4 + i % 4) * 4 + lane, c = i / 4 % $band * 4;
          next_values[load][lane] = token < $keys && c < $channels ? $in2(n, y, token, c) : (float4)0.0f;
        }
    }

    if (done >= 0) {
      float4 score[$run][$steps];
      uint2 shares[$run][$steps];
#pragma unroll
      for (int s = 0; s < $key_steps; ++s)
#pragma unroll
        for (int j = 0; j < $steps; ++j) {
          const uint4 fragment = keys[(s * $steps + j) * 32 + id % 32];
#pragma unroll
          for (int r = 0; r < $run; r += 2) {
            if (s == 0) score[r][j] = score[r + 1][j] = 0.0f;
            MULTIPLY(score[r][j], score[r + 1][j], queries[r][s], queries[r + 1][s], fragment)
          }
        }
#pragma unroll
      for (int r = 0; r < $run; ++r) {
        float4 most = peak[r];
#pragma unroll
        for (int j = 0; j < $steps; ++j) {
          const int row = r * $lines + line, key = done + (j * 4 + column) * 4;
          acc = score[r][j];
//+ SCORE
          score[r][j] = s, most = fmax(most, s);
        }
        float higher = fmax(fmax(most.x, most.y), fmax(most.z, most.w));
        higher = fmax(higher, of_column(higher, 1));
        higher = fmax(higher, of_column(higher, 2));
//+ FADE
#pragma unroll
        for (int j = 0; j < $steps; ++j) {
          const float4 share = native_exp((score[r][j] - base) * $beta);
          shares[r][j] = halves(share), total[r] += share.x + share.y + share.z + share.w;
        }
      }
#pragma unroll
      for (int s = 0; s < $steps; ++s)
#pragma unroll
        for (int j = 0; j < $wide; ++j) {
          const uint4 fragment = values[(s * $wide + j) * 32 + id % 32];
#pragma unroll
          for (int r = 0; r < $run; r += 2) MULTIPLY(sum[r][j], sum[r + 1][j], shares[r][s], shares[r + 1][s], fragment)
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (done + $block < $keys) {
#pragma unroll
      for (int load = 0; load < $key_loads; ++load) {
        const uint i = id + load * $threads, key = i / ($key_steps * 4);
        if (key < $block) ((__local uint2*)keys)[IN_FRAGMENTS(i % ($key_steps * 4), key, $steps * 4)] = halves(next_keys[load]);
      }
#pragma unroll
      for (int load = 0; load < $value_loads; ++load) {
        const uint i = id + load * $threads, slice = i / (4 * $band) * 4 + i % 4, c = i / 4 % $band * 4;
        const float4 m0 = next_values[load][0], m1 = next_values[load][1], m2 = next_values[load][2], m3 = next_values[load][3];
        if (slice < $steps * 4) {
          values[IN_FRAGMENTS(slice, c, $band) / 2] = (uint4)(halves((float4)(m0.x, m1.x, m2.x, m3.x)), halves((float4)(m0.z, m1.z, m2.z, m3.z)));
          values[IN_FRAGMENTS(slice, c + 1, $band) / 2] = (uint4)(halves((float4)(m0.y, m1.y, m2.y, m3.y)), halves((float4)(m0.w, m1.w, m2.w, m3.w)));
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

#pragma unroll
  for (int r = 0; r < $run; ++r) {
    float whole = total[r] + of_column(total[r], 1);
    whole += of_column(whole, 2);
//+ WRITE_ROW
  }
}
