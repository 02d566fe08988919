#include "kernels/runtime/discovery.h"

#include <optional>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/runtime/cpu_device.h"
#include "kernels/runtime/cuda_device.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

// Nothing for the CPU.
absl::StatusOr<std::optional<int>> CudaOrdinal(std::string_view name) {
  if (name == "cpu") return std::nullopt;
  if (name == "cuda") return 0;
  int ordinal = 0;
  if (std::string_view rest = name;
      absl::ConsumePrefix(&rest, "cuda:") && absl::SimpleAtoi(rest, &ordinal) && ordinal >= 0) {
    return ordinal;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown device \"", absl::Utf8SafeCEscape(name.substr(0, 40)), "\"; use cuda:N or cpu"));
}

}  // namespace

std::vector<std::string> ListDevices() {
  std::vector<std::string> names;
  for (int i = 0, count = CountCudaDevices(); i < count; ++i) {
    names.push_back(absl::StrCat("cuda:", i));
  }
  names.emplace_back("cpu");
  return names;
}

absl::StatusOr<v1::Device> DescribeDevice(std::string_view name) {
  ASSIGN_OR_RETURN(const std::optional<int> ordinal, CudaOrdinal(name));
  if (ordinal) return DescribeCudaDevice(*ordinal);
  return DescribeCpu();
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::string_view name) {
  ASSIGN_OR_RETURN(const std::optional<int> ordinal, CudaOrdinal(name));
  if (ordinal) return OpenCudaDevice(*ordinal);
  return OpenCpu();
}

}  // namespace tilesmith
