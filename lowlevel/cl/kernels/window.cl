// Ops that one work item computes from a window of its input. `$clipped` says whether any window
// reaches over the edge. Filters are (row, column, input channel, output channel).

//@ DEPTHWISE_CONV_2D
  REAL(4) sum = (real)0;
  $unroll
  for (int ky = 0; ky < $size_y; ++ky) {
    $unroll
    for (int kx = 0; kx < $size_x; ++kx) {
      const int iy = y * $stride_y + ky * $dilation_y - $pad_y, ix = x * $stride_x + kx * $dilation_x - $pad_x;
      const bool inside = !$clipped || (INSIDE(iy, $in_height) && INSIDE(ix, $in_width));
      const float4 v = inside ? $in0(n, iy, ix, c) : (float4)0.0f;
      sum += TO_REAL(4, v) * TO_REAL(4, $in1(0, ky, kx, c));
    }
  }
  return TO_FLOAT(4, sum);

//@ MAX_POOL_2D
  float4 most = -INFINITY;
  for (int ky = 0; ky < $size_y; ++ky)
    for (int kx = 0; kx < $size_x; ++kx) {
      const int iy = y * $stride_y + ky - $pad_y, ix = x * $stride_x + kx - $pad_x;
      if ($clipped && !(INSIDE(iy, $in_height) && INSIDE(ix, $in_width))) continue;
      const float4 v = $in0(n, iy, ix, c);
      most = LARGER(most, v);
    }
  return most;

//@ AVERAGE_POOL_2D
  float4 sum = 0.0f;
  int count = 0;
  for (int ky = 0; ky < $size_y; ++ky)
    for (int kx = 0; kx < $size_x; ++kx) {
      const int iy = y * $stride_y + ky - $pad_y, ix = x * $stride_x + kx - $pad_x;
      if ($clipped && !(INSIDE(iy, $in_height) && INSIDE(ix, $in_width))) continue;
      sum += $in0(n, iy, ix, c);
      ++count;
    }
  return sum / (float)count;

// Adds the share of the input pixel (iy, ix) and the filter tap (ky, kx). `//+ TAP` pastes it.
//@ TAP
      for (int k = 0; k < $in_channels; k += 4) {
        const float4 a = $in0(n, iy, ix, k);
        const int lanes = LANES($in_channels, k);
        sum += a.x * $in1(ky, kx, k, c);
        if (lanes > 1) sum += a.y * $in1(ky, kx, k + 1, c);
        if (lanes > 2) sum += a.z * $in1(ky, kx, k + 2, c);
        if (lanes > 3) sum += a.w * $in1(ky, kx, k + 3, c);
      }

// CONV_2D and FULLY_CONNECTED with weights that are computed at run time. See also convolution.cl.
//@ DIRECT_CONV_2D
  float4 sum = 0.0f;
  for (int ky = 0; ky < $size_y; ++ky)
    for (int kx = 0; kx < $size_x; ++kx) {
      const int iy = y * $stride_y + ky * $dilation_y - $pad_y, ix = x * $stride_x + kx * $dilation_x - $pad_x;
      if ($clipped && !(INSIDE(iy, $in_height) && INSIDE(ix, $in_width))) continue;
//+ TAP
    }
  return sum;

// CONV_2D in many groups, each of whole slices.
//@ GROUPED_CONV_2D
  const int first = c / $group_width * $group_depth;
  float4 sum = 0.0f;
  for (int ky = 0; ky < $size_y; ++ky)
    for (int kx = 0; kx < $size_x; ++kx) {
      const int iy = y * $stride_y + ky * $dilation_y - $pad_y, ix = x * $stride_x + kx * $dilation_x - $pad_x;
      if ($clipped && !(INSIDE(iy, $in_height) && INSIDE(ix, $in_width))) continue;
      for (int k = 0; k < $group_depth; k += 4) {
        const float4 a = $in0(n, iy, ix, first + k);
        sum += a.x * $in1(ky, kx, k, c) + a.y * $in1(ky, kx, k + 1, c);
        sum += a.z * $in1(ky, kx, k + 2, c) + a.w * $in1(ky, kx, k + 3, c);
      }
    }
  return sum;

// Convolution2DTransposeBias too. It visits only the taps that land on an input pixel.
//@ TRANSPOSE_CONV
  float4 sum = 0.0f;
  for (int ky = (y + $pad_y) % $stride_y; ky < $size_y; ky += $stride_y)
    for (int kx = (x + $pad_x) % $stride_x; kx < $size_x; kx += $stride_x) {
      const int iy = (y + $pad_y - ky) / $stride_y, ix = (x + $pad_x - kx) / $stride_x;
      if (!(INSIDE(iy, $in_height) && INSIDE(ix, $in_width))) continue;
//+ TAP
    }
  return sum;

// A matrix for each (n, y); x is the row. A constant right-hand matrix makes a CONV_2D instead.
//@ BATCH_MATMUL
  float4 sum = 0.0f;
  const int iy = $in_height > 1 ? y : 0, ix = x, ky = $right_batch > 1 ? n : 0, kx = $right_height > 1 ? y : 0;
  n = $in_batch > 1 ? n : 0;
//+ TAP
  return sum;
