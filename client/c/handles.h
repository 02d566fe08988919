// What lies behind the C API's handles and errors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/c/tilesmith.h"
#include "client/formats/text.h"
#include "client/pack.h"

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
  std::vector<tilesmith::Tensor> operands;
  std::string answer_json;
};

namespace tilesmith::c_api {

inline thread_local std::string last_error;

template <typename Body>
TilesmithStatus Call(const Body& body) {
  const absl::Status status = body();
  if (!status.ok()) last_error = Printable(status.message());
  return status.raw_code();
}

inline absl::Status Require(const char* name, const void* pointer, size_t count = 1) {
  if (pointer != nullptr || count == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " is null"));
}

}  // namespace tilesmith::c_api
