// Usage: gemm_example SERVER [DEVICE]
//
// Asks a server for the fastest kernel of a bf16 linear layer, launches it on buffers of its own,
// and checks the product. The server needs a worker for the device, unless it knows the answer.
#include <bit>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/client.h"
#include "client/kernel.h"
#include "kernels/runtime/discovery.h"
#include "proto/identity.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

// C[m,n] = A[m,k] times the transpose of B[n,k].
constexpr int kM = 200;
constexpr int kN = 384;
constexpr int kK = 512;

using Matrix = std::vector<uint16_t>;

float FromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Small whole numbers, whose sums are exact in fp32.
Matrix RandomMatrix(int elements, int seed) {
  std::mt19937 random(seed);
  std::uniform_int_distribution values(-4, 4);
  Matrix matrix(elements);
  for (uint16_t& bits : matrix) {
    bits = std::bit_cast<uint32_t>(static_cast<float>(values(random))) >> 16;
  }
  return matrix;
}

absl::StatusOr<DeviceMemory> Upload(Device& device, const Matrix& matrix) {
  ASSIGN_OR_RETURN(DeviceMemory memory, device.Allocate(2 * matrix.size()));
  RETURN_IF_ERROR(device.Copy(memory.get(), matrix.data(), 2 * matrix.size()));
  return memory;
}

absl::Status CheckProduct(const Matrix& a, const Matrix& b, const Matrix& c) {
  for (int row = 0; row < kM; ++row) {
    for (int column = 0; column < kN; ++column) {
      float exact = 0;
      for (int i = 0; i < kK; ++i)
        exact += FromBf16(a[row * kK + i]) * FromBf16(b[column * kK + i]);
      const float got = FromBf16(c[row * kN + column]);
      // Allows for the rounding to bf16, and fails on NaN.
      if (std::abs(got - exact) <= std::abs(exact) / 256) continue;
      return absl::DataLossError(
          absl::StrCat("C[", row, ",", column, "] is ", got, ", not ", exact));
    }
  }
  return absl::OkStatus();
}

absl::Status Run(const std::string& address, const std::string& device_name) {
  v1::Problem problem;
  v1::Gemm& gemm = *problem.mutable_gemm();
  gemm.set_m(kM);
  gemm.set_n(kN);
  gemm.set_k(kK);
  gemm.set_dtype(v1::BF16);
  gemm.mutable_b()->set_transposed(true);

  // Ask, and load the answer's plan.
  ASSIGN_OR_RETURN(const Client client, Client::Connect(address));
  ASSIGN_OR_RETURN(const std::unique_ptr<Device> device, OpenDevice(device_name));
  ASSIGN_OR_RETURN(const v1::Answer answer,
                   client.Tune(ScopeOf(device->description()), problem, absl::Minutes(2)));
  ASSIGN_OR_RETURN(const Kernel kernel, Kernel::Load(client, *device, answer));

  // Any device pointers will do: cudaMalloc's, or a PyTorch tensor's. C starts as NaN.
  const Matrix a = RandomMatrix(kM * kK, 1);
  const Matrix b = RandomMatrix(kN * kK, 2);
  Matrix c(kM * kN, 0xffff);
  ASSIGN_OR_RETURN(const DeviceMemory device_a, Upload(*device, a));
  ASSIGN_OR_RETURN(const DeviceMemory device_b, Upload(*device, b));
  ASSIGN_OR_RETURN(const DeviceMemory device_c, Upload(*device, c));

  // A workspace is zeroed once, before its first launch.
  ASSIGN_OR_RETURN(const int64_t workspace_bytes, kernel.WorkspaceBytes());
  DeviceMemory workspace;
  if (workspace_bytes > 0) {
    ASSIGN_OR_RETURN(workspace, device->Allocate(workspace_bytes));
    RETURN_IF_ERROR(device->Fill(workspace.get(), 0, workspace_bytes));
  }

  void* const operands[] = {device_a.get(), device_b.get(), device_c.get()};
  RETURN_IF_ERROR(kernel.Launch({.operands = operands,
                                 .workspace = workspace.get(),
                                 .workspace_bytes = workspace_bytes,
                                 .stream = nullptr}));
  RETURN_IF_ERROR(device->Copy(c.data(), device_c.get(), 2 * c.size()));
  RETURN_IF_ERROR(CheckProduct(a, b, c));
  std::cout << "The product is right on " << device_name << ": " << ConfigName(answer.config())
            << ", " << answer.latency().us() << " us\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace tilesmith

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "Usage: gemm_example SERVER [DEVICE]\n";
    return 2;
  }
  const absl::Status status =
      tilesmith::Run(argv[1], argc == 3 ? argv[2] : tilesmith::ListDevices().front());
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
