// Usage: pack_example PACK
//
// Runs a GEMM from a pack on the CPU, at two sizes, and checks the products. Make the pack with:
//   tilesmith tune gemm 1..16x8x4 --dtype fp32 --device cpu
//   tilesmith export --pack example.pack
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/c/tilesmith.h"

enum { kMostM = 16, kN = 8, kK = 4 };

static const char kProblem[] =
    "{\"gemm\": {\"n\": 8, \"k\": 4, \"dtype\": \"FP32\"},"
    " \"range\": {\"size\": \"m\", \"min\": 1, \"max\": 16}}";

static void Fail(const char* message) {
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void Check(TilesmithStatus status) {
  if (status != TILESMITH_OK) Fail(tilesmith_last_error());
}

// On a GPU, the operands and the workspace would come from cudaMalloc.
static void Multiply(const TilesmithKernel* kernel, int64_t m) {
  _Alignas(16) float a[kMostM * kK], b[kK * kN], c[kMostM * kN] = {0};
  for (int i = 0; i < m * kK; ++i) a[i] = 1 + i / kK;
  for (int i = 0; i < kK * kN; ++i) b[i] = 1 + i % kN;

  int64_t bytes = 0;
  Check(tilesmith_kernel_workspace_bytes(kernel, &m, 1, &bytes));
  void* workspace = aligned_alloc(256, (bytes / 256 + 1) * 256);
  if (workspace == NULL) Fail("out of memory");
  memset(workspace, 0, bytes);

  void* const operands[] = {a, b, c};
  Check(tilesmith_kernel_launch(kernel, operands, 3, &m, 1, /*scalars=*/NULL, 0, workspace, bytes,
                                /*stream=*/NULL));
  free(workspace);
  for (int i = 0; i < m * kN; ++i) {
    if (c[i] != kK * (1 + i / kN) * (1 + i % kN)) Fail("the product is wrong");
  }
}

int main(int argc, char** argv) {
  if (argc != 2) Fail("usage: pack_example PACK");
  TilesmithDevice* device;
  TilesmithPack* pack;
  TilesmithKernel* kernel;
  Check(tilesmith_device_open("cpu", &device));
  Check(tilesmith_pack_open(argv[1], &pack));
  Check(tilesmith_kernel_find(pack, device, kProblem, &kernel));
  tilesmith_pack_close(pack);
  tilesmith_device_close(device);

  Multiply(kernel, 3);
  Multiply(kernel, kMostM);
  tilesmith_kernel_close(kernel);
  puts("The products are right");
  return 0;
}
