// Sorting and searching. A row of keys lies along x, as the low words and then the high ones. Every key becomes
// a long, so the order is total even among NaNs, and no loop depends on more than the shapes.

// `$flip` is empty to bring the largest key first, and ~ for the smallest. Places past the end come last.
//@ KEY
#undef KEY
#define KEY(i) ((i) < $in_width ? $flip FROM_$read($in0(n, 0, i, 0), $in1(n, 0, i, 0)).x : LONG_MIN)

// The place of the key that comes x-th in run y. Of equal keys the earlier comes first.
//@ SORT_RUNS
//+ KEY
  long keys[$run];
  for (int i = 0; i < $run; ++i) keys[i] = KEY(y * $run + i);
  int found = 0;
  for (int i = 0; i < $run; ++i) {
    int ahead = 0;
    for (int j = 0; j < $run; ++j) ahead += keys[j] > keys[i] || (keys[j] == keys[i] && j < i);
    found = ahead == x ? i : found;
  }
  return as_float(y * $run + found);

// The same for the sorted runs 2y and 2y + 1 together. Bisection finds how many of the x before it are the first run's.
//@ MERGE_RUNS
//+ KEY
#define ENTRY(run, i) ((run) < $runs && (i) < $length ? as_int($in2(n, run, i, 0).x) : $in_width)
  int low = max(x - $length, 0), high = min(x, $length);
  while (low < high) {
    const int middle = (low + high) / 2, a = ENTRY(2 * y, middle), b = ENTRY(2 * y + 1, x - middle - 1);
    if (KEY(a) >= KEY(b)) low = middle + 1;
    else high = middle;
  }
  const int a = ENTRY(2 * y, low), b = ENTRY(2 * y + 1, x - low);
  return as_float(low < $length && KEY(a) >= KEY(b) ? a : b);
#undef ENTRY

// How many of the rising keys are `$below` the number that the last two operands hold.
//@ SEARCH
//+ KEY
  const long wanted = FROM_$read($in2(n, y, x, 0), $in3(n, y, x, 0)).x;
  int low = 0, high = $in_width;
  while (low < high) {
    const int middle = (low + high) / 2;
    if (KEY(middle) $below wanted) low = middle + 1;
    else high = middle;
  }
  return as_float(low);
