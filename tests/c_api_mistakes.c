// Usage: c_api_mistakes PACK
//
// Makes a caller's mistakes with the C API, and prints each that is not refused as it should be.
// The pack holds an fp32 GEMM of 3x8x4. It is a program, since the library cannot share a process
// with another copy of Tilesmith's messages.
#include <stdio.h>
#include <string.h>

#include "client/c/tilesmith.h"

static int failures = 0;

static void Expect(TilesmithStatus status, TilesmithStatus wanted, const char* words) {
  if (status == wanted && strstr(tilesmith_last_error(), words) != NULL) return;
  fprintf(stderr, "wanted %d (%s), got %d (%s)\n", wanted, words, status, tilesmith_last_error());
  ++failures;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const TilesmithStatus invalid = TILESMITH_INVALID_ARGUMENT;
  TilesmithDevice* device;
  Expect(tilesmith_device_open("cpu", NULL), invalid, "device is null");
  Expect(tilesmith_device_open("tpu", &device), invalid, "unknown device");
  Expect(tilesmith_device_open("cpu", &device), TILESMITH_OK, "");

  TilesmithPack* pack;
  Expect(tilesmith_pack_open(NULL, &pack), invalid, "path is null");
  Expect(tilesmith_pack_open("absent.pack", &pack), TILESMITH_NOT_FOUND, "absent.pack");
  Expect(tilesmith_pack_open(argv[1], &pack), TILESMITH_OK, "");

  static char endless[70000];
  memset(endless, ' ', sizeof endless - 1);
  const char* hit = "{\"gemm\": {\"m\": 3, \"n\": 8, \"k\": 4, \"dtype\": \"FP32\"}}";
  const char* miss = "{\"gemm\": {\"m\": 3, \"n\": 9, \"k\": 4, \"dtype\": \"FP32\"}}";
  TilesmithKernel* kernel;
  Expect(tilesmith_kernel_find(NULL, device, hit, &kernel), invalid, "pack is null");
  Expect(tilesmith_kernel_find(pack, device, "3x8x4", &kernel), invalid, "problem_json");
  Expect(tilesmith_kernel_find(pack, device, endless, &kernel), invalid, "64 KiB");
  Expect(tilesmith_kernel_find(pack, device, miss, &kernel), TILESMITH_NOT_FOUND, "3x9x4");
  int64_t bytes = 0;
  Expect(tilesmith_kernel_workspace_bytes(kernel, NULL, 0, &bytes), invalid, "kernel is null");
  Expect(tilesmith_kernel_find(pack, device, hit, &kernel), TILESMITH_OK, "");

  void* const operands[3] = {NULL};
  Expect(tilesmith_kernel_workspace_bytes(kernel, NULL, 1, &bytes), invalid, "sizes is null");
  Expect(tilesmith_kernel_launch(kernel, operands, 2, NULL, 0, NULL, 0, NULL, 0, NULL), invalid,
         "takes 3 operands");
  Expect(tilesmith_kernel_launch(kernel, operands, 3, NULL, 0, NULL, 0, NULL, 0, NULL), invalid,
         "operand a is null");
  TilesmithOperand operand;
  Expect(tilesmith_kernel_operand(kernel, NULL, 0, 3, &operand), invalid, "has 3 operands");
  Expect(tilesmith_kernel_operand(kernel, NULL, 0, 0, NULL), invalid, "operand is null");
  Expect(tilesmith_kernel_zeroed_bytes(kernel, NULL, 0, NULL), invalid, "bytes is null");
  const char* text;
  Expect(tilesmith_problem_describe("{}", &text), invalid, "no operation");
  Expect(tilesmith_triton_configs("{\"target\": \"h101\"}", &text), invalid, "target");
  Expect(tilesmith_aoti_use_pack("absent.pack"), TILESMITH_NOT_FOUND, "absent.pack");
  tilesmith_kernel_close(kernel);
  tilesmith_kernel_close(NULL);
  tilesmith_pack_close(pack);
  tilesmith_device_close(device);
  return failures > 0;
}
