// CONV_2D with constant weights, and so FULLY_CONNECTED and most of BATCH_MATMUL.
//
// A work group first stages its pixels' patches in local memory, then multiplies them by the weights.
// Staging asks for each value once, so a depthwise convolution or a resize before a 1x1 convolution
// is computed right there, and never reaches global memory.
//
// A patch is `$depth` slices: for each tap, the input's slices. Weights are zero-padded and ordered
// (band of output channels, slice of the patch, lane, output channel).

// How weights are stored: the type that holds four or many of them, and how to read it. Quantized ones stay
// whole numbers, and their scales are applied to the sums.
//@ WEIGHT_FORMS
#define FOUR_FLOAT float4
#define FOUR_HALF ushort4
#define FOUR_INT8 char4
#define FOUR_INT4 short
#define MANY_FLOAT(width) float##width
#define MANY_INT8(width) char##width
#define READ_FLOAT(width, p) (*(p))
#define READ_HALF(width, p) vloada_half4(0, (const __global half*)(p))
#define READ_INT8(width, p) convert_float##width(*(p))
#define READ_INT4(width, p) convert_float4((int4)((int)*(p)) << (int4)(28, 24, 20, 16) >> 28)

// One slice of a patch, where n is the output pixel, y and x are the tap, and c is the channel.
//@ PATCH
  const uint pixel = n;
  const int iy = pixel / $width % $height * $stride_y + y * $dilation_y - $pad_y;
  const int ix = pixel % $width * $stride_x + x * $dilation_x - $pad_x;
  if ($clipped && !(INSIDE(iy, $in_height) && INSIDE(ix, $in_width))) return 0.0f;
  return keep($in0(pixel / ($width * $height), iy, ix, c), LANES($in_channels, c), 0.0f);

// For GPUs, in three steps. Local memory holds `$chunk` slices of each of `$tile` patches, then partial sums.
//@ CONV_2D
INLINE void $stage(PARAMS, __local float4* tile, uint group, uint chunk) {
  const uint first = group / $bands * $tile;
  const float4 acc = 0.0f;
  if (chunk >= $chunks) return;
  for (uint i = get_local_id(0); i < $tile * $chunk; i += $threads) {
    const uint pixel = first + i / $chunk, k = chunk * $chunk + i % $chunk, tap = k / $in_slices;
    tile[i / $chunk * $pitch + i % $chunk] =
        pixel < $pixels && k < $depth ? $patch(pixel, tap / $size_x, tap % $size_x, k % $in_slices * 4)
                                      : (float4)0.0f;
  }
}

// A work item sums `$run` pixels of one output slice over one of `$parts` parts of the patch.
// Splitting the patch keeps the device busy when the image is tiny.
INLINE void $multiply(PARAMS, __local float4* tile, uint group, uint chunk) {
  const uint id = get_local_id(0), slice = id % $band, part = id / $band % $parts;
  const uint row = id / ($band * $parts) * $run;
  if (chunk >= $chunks || row >= $tile) return;
  const __global FOUR_$stored* weights = (const __global FOUR_$stored*)$weights +
      (((group % $bands * $chunks + chunk) * $chunk + part) * 4 * $band + slice);
  __local float4* partial = tile + $tile * $pitch + (part * $tile + row) * $band + slice;
  REAL(4) sum[$run];
#pragma unroll
  for (int p = 0; p < $run; ++p) sum[p] = TO_REAL(4, $chunks > 1 && chunk > 0 ? partial[p * $band] : (float4)0.0f);
#pragma unroll $unrolled
  for (uint k = 0; k < $chunk; k += $parts) {
    const __global FOUR_$stored* w = weights + k * 4 * $band;
    const REAL(4) w0 = TO_REAL(4, READ_$stored(4, w)), w1 = TO_REAL(4, READ_$stored(4, w + $band));
    const REAL(4) w2 = TO_REAL(4, READ_$stored(4, w + 2 * $band)), w3 = TO_REAL(4, READ_$stored(4, w + 3 * $band));
#pragma unroll
    for (int p = 0; p < $run; ++p) {
      const REAL(4) v = TO_REAL(4, tile[(row + p) * $pitch + k + part]);
      sum[p] = sum[p] + v.x * w0 + v.y * w1 + v.z * w2 + v.w * w3;
    }
  }
#pragma unroll
  for (int p = 0; p < $run; ++p) partial[p * $band] = TO_FLOAT(4, sum[p]);
}

INLINE void $finish(PARAMS, __local float4* tile, uint group, uint chunk) {
  const __local float4* partial = tile + $tile * $pitch;
  for (uint i = get_local_id(0); i < $tile * $band; i += $threads) {
    const uint pixel = group / $bands * $tile + i / $band, c = (group % $bands * $band + i % $band) * 4;
    float4 acc = partial[i];
    for (int part = 1; part < $parts; ++part) acc += partial[part * $tile * $band + i];
    if (pixel < $pixels && c < $channels)
      $write(pixel / ($width * $height), pixel / $width % $height, pixel % $width, c);
  }
}

// One launch runs one convolution, or a few that don't depend on each other. Each gets a range of work
// groups. The barriers stay outside the branches: PoCL 3.1 miscompiles them inside, uniform or not.
//@ SIDE_BY_SIDE
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  __local float4 scratch[$scratch];
  const uint group = get_group_id(0);
  uint chunk = 0;
#pragma nounroll
  for (; chunk < $chunks; ++chunk) {
$stage
    barrier(CLK_LOCAL_MEM_FENCE);
$multiply
    barrier(CLK_LOCAL_MEM_FENCE);
  }
$finish
}

//@ BRANCH
    if (group - $first < $count) $step(ARGS, scratch, group - $first, chunk);

// For CPUs. One work item does a whole tile, with a SIMD register of `$wide` output channels per pixel.
//@ CONV_2D_SERIAL
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void $kernel(PARAMS) {
  __local float4 tile[$tile * $depth];
  __local float$wide result[$tile * $span];
  const uint first = get_global_id(0) / $spans * $tile, first_band = get_global_id(0) % $spans * $span;
  float4 acc = 0.0f;

#pragma nounroll
  for (uint p = 0; p < $tile; ++p) {
    const uint pixel = first + p < $pixels ? first + p : $pixels - 1;
#pragma nounroll
    for (int ky = 0; ky < $size_y; ++ky)
      for (int kx = 0; kx < $size_x; ++kx)
#pragma nounroll
        for (int s = 0; s < $in_slices; ++s)
          tile[p * $depth + (ky * $size_x + kx) * $in_slices + s] = $patch(pixel, ky, kx, s * 4);
  }

#pragma nounroll
  for (uint band = 0; band < $span; ++band) {
    const __global MANY_$stored($wide)* weights = (const __global MANY_$stored($wide)*)$weights + (first_band + band) * $depth * 4;
    REAL($wide) sum[$tile];
#pragma unroll
    for (int p = 0; p < $tile; ++p) sum[p] = (real)0;
#pragma nounroll
    for (int tap = 0; tap < $depth * 4; tap += $in_slices * 4)
#pragma nounroll
      for (int k = tap; k < tap + $in_channels; ++k) {
        const REAL($wide) w = TO_REAL($wide, READ_$stored($wide, weights + k));
#pragma unroll
        for (int p = 0; p < $tile; ++p) sum[p] += (real)((__local float*)tile)[p * $depth * 4 + k] * w;
      }
#pragma unroll
    for (int p = 0; p < $tile; ++p) result[p * $span + band] = TO_FLOAT($wide, sum[p]);
  }

#pragma nounroll
  for (uint p = 0; p < $tile && first + p < $pixels; ++p) {
    const uint pixel = first + p;
#pragma nounroll
    for (int i = 0, c = first_band * $wide; i < $span * $wide / 4 && c < $channels; ++i, c += 4) {
      acc = ((__local float4*)(result + p * $span))[i];
      $write(pixel / ($width * $height), pixel / $width % $height, pixel % $width, c);
    }
  }
}
