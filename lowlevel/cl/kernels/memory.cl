// Loads and stores. Strides count elements, and `$sc` is the stride of a channel that starts a slice.

//@ LOAD_VECTOR
  return GET4$half((const __global $type*)$memory + ($offset + n * $sn + y * $sy + x * $sx + c * $sc));

//@ LOAD_LANES
  const __global $type* p = (const __global $type*)$memory + ($offset + n * $sn + y * $sy + x * $sx + c * $sc);
  const int lanes = LANES($channels, c);
  const float4 v = (float4)(GET$half(p, 0), lanes > 1 ? GET$half(p, 1) : 0.0f,
                            lanes > 2 ? GET$half(p, 2) : 0.0f, lanes > 3 ? GET$half(p, 3) : 0.0f);
  return $quantized ? (v - $zero) * $scale : v;

//@ LOAD_IMAGE
  const uint i = (uint)(n * $sn + y * $sy + x * $sx + c * $sc) / 4;
  return read_imagef($memory, nearest, (int2)(i % $image_width, i / $image_width));

//@ SAMPLER
__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;

//@ STORE_VECTOR
  PUT4$half((__global $type*)$memory + ($offset + n * $sn + y * $sy + x * $sx + c * $sc),
            keep(v, LANES($channels, c), 0.0f));

//@ TO_STEPS
  v = fmin(fmax(round(v / $scale) + $zero, $lowest), $highest);

//@ STORE_LANES
  __global $type* p = (__global $type*)$memory + ($offset + n * $sn + y * $sy + x * $sx + c * $sc);
  const int lanes = LANES($channels, c);
  v = keep(v, lanes, $zero);
  PUT$half(p, 0, v.x);
  if ($padded || lanes > 1) PUT$half(p, 1, v.y);
  if ($padded || lanes > 2) PUT$half(p, 2, v.z);
  if ($padded || lanes > 3) PUT$half(p, 3, v.w);

//@ STORE_IMAGE
  const uint i = (uint)(n * $sn + y * $sy + x * $sx + c * $sc) / 4;
  write_imagef($memory, (int2)(i % $image_width, i / $image_width), keep(v, LANES($channels, c), 0.0f));
