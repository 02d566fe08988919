#include "client/c/tilesmith.h"

#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/formats/message_file.h"
#include "client/formats/text.h"
#include "client/pack.h"
#include "kernels/runtime/discovery.h"
#include "proto/status.h"

struct TilesmithDevice {
  std::shared_ptr<tilesmith::Device> device;
};

struct TilesmithPack {
  tilesmith::Pack pack;
};

struct TilesmithKernel {
  // Declared first, so that it outlives the kernel.
  std::shared_ptr<tilesmith::Device> device;
  tilesmith::Kernel kernel;
};

namespace {

constexpr size_t kMaxProblemBytes = size_t{64} << 10;

thread_local std::string last_error;

template <typename Body>
TilesmithStatus Call(const Body& body) {
  const absl::Status status = body();
  if (!status.ok()) last_error = tilesmith::Printable(status.message());
  return status.raw_code();
}

absl::Status Require(const char* name, const void* pointer, size_t count = 1) {
  if (pointer != nullptr || count == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " is null"));
}

template <typename Handle>
absl::Status Clear(const char* name, Handle** handle) {
  if (handle != nullptr) *handle = nullptr;
  return Require(name, handle);
}

absl::Status ParseProblem(const char* json, tilesmith::v1::Problem& problem) {
  const std::string_view text(json, strnlen(json, kMaxProblemBytes + 1));
  if (text.size() <= kMaxProblemBytes) return tilesmith::ParseJson(text, problem);
  return absl::InvalidArgumentError(
      absl::StrCat("it is longer than ", kMaxProblemBytes >> 10, " KiB; give one problem"));
}

}  // namespace

const char* tilesmith_last_error() { return last_error.c_str(); }

TilesmithStatus tilesmith_device_open(const char* name, TilesmithDevice** device) {
  return Call([&]() -> absl::Status {
    RETURN_IF_ERROR(Clear("device", device));
    RETURN_IF_ERROR(Require("name", name));
    ASSIGN_OR_RETURN(auto opened, tilesmith::OpenDevice(name));
    *device = new TilesmithDevice{std::move(opened)};
    return absl::OkStatus();
  });
}

TilesmithStatus tilesmith_pack_open(const char* path, TilesmithPack** pack) {
  return Call([&]() -> absl::Status {
    RETURN_IF_ERROR(Clear("pack", pack));
    RETURN_IF_ERROR(Require("path", path));
    ASSIGN_OR_RETURN(auto opened, tilesmith::Pack::Open(path));
    *pack = new TilesmithPack{std::move(opened)};
    return absl::OkStatus();
  });
}

TilesmithStatus tilesmith_kernel_find(const TilesmithPack* pack, TilesmithDevice* device,
                                      const char* problem_json, TilesmithKernel** kernel) {
  return Call([&]() -> absl::Status {
    RETURN_IF_ERROR(Clear("kernel", kernel));
    RETURN_IF_ERROR(Require("pack", pack));
    RETURN_IF_ERROR(Require("device", device));
    RETURN_IF_ERROR(Require("problem_json", problem_json));
    tilesmith::v1::Problem problem;
    RETURN_IF_ERROR(tilesmith::At("problem_json", ParseProblem(problem_json, problem)));
    ASSIGN_OR_RETURN(auto loaded, pack->pack.Load(*device->device, problem));
    *kernel = new TilesmithKernel{device->device, std::move(loaded)};
    return absl::OkStatus();
  });
}

TilesmithStatus tilesmith_kernel_workspace_bytes(const TilesmithKernel* kernel,
                                                 const int64_t* sizes, size_t size_count,
                                                 int64_t* bytes) {
  return Call([&]() -> absl::Status {
    RETURN_IF_ERROR(Require("kernel", kernel));
    RETURN_IF_ERROR(Require("sizes", sizes, size_count));
    RETURN_IF_ERROR(Require("bytes", bytes));
    ASSIGN_OR_RETURN(*bytes, kernel->kernel.WorkspaceBytes({sizes, size_count}));
    return absl::OkStatus();
  });
}

TilesmithStatus tilesmith_kernel_launch(const TilesmithKernel* kernel, void* const* operands,
                                        size_t operand_count, const int64_t* sizes,
                                        size_t size_count, const float* scalars,
                                        size_t scalar_count, void* workspace,
                                        int64_t workspace_bytes, void* stream) {
  return Call([&]() -> absl::Status {
    RETURN_IF_ERROR(Require("kernel", kernel));
    RETURN_IF_ERROR(Require("operands", operands, operand_count));
    RETURN_IF_ERROR(Require("sizes", sizes, size_count));
    RETURN_IF_ERROR(Require("scalars", scalars, scalar_count));
    return kernel->kernel.Launch({.operands = absl::MakeConstSpan(operands, operand_count),
                                  .sizes = absl::MakeConstSpan(sizes, size_count),
                                  .scalars = absl::MakeConstSpan(scalars, scalar_count),
                                  .workspace = workspace,
                                  .workspace_bytes = workspace_bytes,
                                  .stream = stream});
  });
}

void tilesmith_device_close(TilesmithDevice* device) { delete device; }
void tilesmith_pack_close(TilesmithPack* pack) { delete pack; }
void tilesmith_kernel_close(TilesmithKernel* kernel) { delete kernel; }
