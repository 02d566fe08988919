// The arguments of the kernels that copy an input into scratch.
#pragma once

#include "kernels/device/launch.cuh"

using namespace tilesmith::device;

// The destination is packed but for its rows, which are padded to `pitch`. Strides count bytes.
struct Copy {
  const char* source;
  char* destination;
  i64 stride;
  i64 batch_stride;
  i64 pitch;
  i64 row_bytes;
  int rows;
  int batches;
};
