// CONV_2D with constant weights, and so FULLY_CONNECTED. On a GPU, BATCH_MATMUL too.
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
#define READ_HALF(width, p) GET4_HALF((const __global half*)(p))
#define READ_INT8(width, p) convert_float##width(*(p))
#define READ_INT4(width, p) NIBBLES(*(p))
#define NIBBLES(word) convert_float4((int4)((int)(word)) << (int4)(28, 24, 20, 16) >> 28)

// One slice of a patch, where n is the output pixel, y and x are the tap, and c is the channel.
//@ PATCH
  const uint pixel = n;
  const int iy = pixel / $width % $height * $stride_y + y * $dilation_y - $pad_y;
  const int ix = pixel % $width * $stride_x + x * $dilation_x - $pad_x;
  if ($clipped && !(INSIDE(iy, $in_height) && INSIDE(ix, $in_width))) return 0.0f;
  return keep($in0(pixel / ($width * $height), iy, ix, c), LANES($in_channels, c), 0.0f);

// The same for a BATCH_MATMUL, whose left operand may be one matrix for many.
//@ MATRIX_ROW
  const uint pixel = n;
  return keep($in0($in_batch > 1 ? pixel / ($width * $height) : 0, $in_height > 1 ? pixel / $width % $height : 0,
                   pixel % $width, c), LANES($in_channels, c), 0.0f);

// The weights that join one slice of the patch to one output slice, as a row for each lane of the former.
//@ REAL_WEIGHTS
      const __global FOUR_$stored* w = (const __global FOUR_$stored*)$weights +
          (((band * $chunks + chunk) * $chunk + part) * 4 * $band + slice) + step * 4 * $band;
      const float4 r0 = READ_$stored(4, w), r1 = READ_$stored(4, w + $band);
      const float4 r2 = READ_$stored(4, w + 2 * $band), r3 = READ_$stored(4, w + 3 * $band);

// The same for whole numbers, whose sixteen lie together so that one read brings them.
//@ INT8_WEIGHTS
      const uint4 w = ((const __global uint4*)$weights + ((band * $chunks + chunk) * $chunk + part) * $band + slice)[step * $band];
      const float4 r0 = convert_float4(as_char4(w.x)), r1 = convert_float4(as_char4(w.y));
      const float4 r2 = convert_float4(as_char4(w.z)), r3 = convert_float4(as_char4(w.w));

//@ INT4_WEIGHTS
      const uint2 w = ((const __global uint2*)$weights + ((band * $chunks + chunk) * $chunk + part) * $band + slice)[step * $band];
      const float4 r0 = NIBBLES(w.x), r1 = NIBBLES(w.x >> 16), r2 = NIBBLES(w.y), r3 = NIBBLES(w.y >> 16);

// The same from a tensor. Reads past its edge are moved inside, and then count as zeros or go unused.
//@ RIGHT_MATRIX
      const uint k = chunk * $chunk + step + part, matrix = min(first + row, end - 1) / $width;
      const int n = $right_batch > 1 ? matrix / $height : 0, y = $right_height > 1 ? matrix % $height : 0;
      const int c = min((int)(band * $band + slice), $slices - 1) * 4, at = min((int)k, $depth - 1) * 4;
      const int lanes = k < $depth ? LANES($in_channels, at) : 0;
      const int i = $transposed ? c : at, j = $transposed ? at : c, last = ($transposed ? $channels : $in_channels) - 1;
      const float4 acc = 0.0f, none = 0.0f;
      const float4 m0 = $in1(n, y, i, j), m1 = $in1(n, y, min(i + 1, last), j);
      const float4 m2 = $in1(n, y, min(i + 2, last), j), m3 = $in1(n, y, min(i + 3, last), j);
      const float4 r0 = lanes < 1 ? none : $transposed ? (float4)(m0.x, m1.x, m2.x, m3.x) : m0;
      const float4 r1 = lanes < 2 ? none : $transposed ? (float4)(m0.y, m1.y, m2.y, m3.y) : m1;
      const float4 r2 = lanes < 3 ? none : $transposed ? (float4)(m0.z, m1.z, m2.z, m3.z) : m2;
      const float4 r3 = lanes < 4 ? none : $transposed ? (float4)(m0.w, m1.w, m2.w, m3.w) : m3;

// For GPUs, in the steps of steps.cl. Local memory holds `$chunk` slices of each of `$tile` patches, then
// partial sums.
//@ PRODUCT_STEPS
INLINE void $gather(PARAMS, uint chunk) {
//+ SHARE
  const float4 acc = 0.0f;
  if (chunk >= $chunks) return;
  for (uint i = get_local_id(0); i < $tile * $chunk; i += $threads) {
    const uint pixel = first + i / $chunk, k = chunk * $chunk + i % $chunk, tap = k / $in_slices;
    scratch[$free + i / $chunk * $pitch + i % $chunk] =
        pixel < end && k < $depth ? $patch(pixel, tap / $size_x, tap % $size_x, k % $in_slices * 4) : (float4)0.0f;
  }
}

// A work item sums `$run` pixels of one output slice over one of `$parts` parts of the patch.
// Splitting the patch keeps the device busy when the image is tiny.
INLINE void $merge(PARAMS, uint chunk) {
//+ SHARE
  if (chunk >= $chunks) return;
  __local float4* tile = scratch + $free;
  for (uint id = get_local_id(0); id < $tile / $run * $parts * $band; id += $threads) {
    const uint slice = id % $band, part = id / $band % $parts, row = id / ($band * $parts) * $run;
    __local float4* partial = tile + $tile * $pitch + (part * $tile + row) * $band + slice;
    $sums sum[$run];
#pragma unroll
    for (int p = 0; p < $run; ++p) sum[p] = convert_$sums($chunks > 1 && chunk > 0 ? partial[p * $band] : (float4)0.0f);
#pragma unroll $unrolled
    for (uint step = 0; step < $chunk; step += $parts) {
$read_weights
      const $sums w0 = convert_$sums(r0), w1 = convert_$sums(r1), w2 = convert_$sums(r2), w3 = convert_$sums(r3);
#pragma unroll
      for (int p = 0; p < $run; ++p) {
        const $sums v = convert_$sums(tile[(row + p) * $pitch + step + part]);
        sum[p] = sum[p] + v.x * w0 + v.y * w1 + v.z * w2 + v.w * w3;
      }
    }
#pragma unroll
    for (int p = 0; p < $run; ++p) partial[p * $band] = convert_float4(sum[p]);
  }
}

INLINE void $finish(PARAMS, uint chunk) {
//+ SHARE
  const __local float4* partial = scratch + $free + $tile * $pitch;
  for (uint i = get_local_id(0); i < $tile * $band; i += $threads) {
    const uint pixel = first + i / $band, c = (band * $band + i % $band) * 4;
    float4 acc = partial[i];
    for (int part = 1; part < $parts; ++part) acc += partial[part * $tile * $band + i];
    if (pixel < end && c < $channels) $write(pixel / ($width * $height), pixel / $width % $height, pixel % $width, c);
  }
}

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
