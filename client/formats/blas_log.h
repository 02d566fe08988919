// Other tuners' files, read as shapes: PyTorch's TunableOp and hipblaslt-bench. Both describe
// column-major BLAS calls. Each becomes the row-major product on the same memory, in which A and B,
// and m and n, change places.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// Takes a file's lines in order. It keeps a view of the last header, which must outlive it.
class BlasLogReader {
 public:
  static bool Recognizes(std::string_view text);

  // The line's canonical problem, or nothing if it holds no call. INVALID_ARGUMENT for a call that
  // is malformed, or that no problem describes.
  absl::StatusOr<std::optional<v1::Problem>> Take(std::string_view line);

 private:
  // hipblaslt-bench's header, if that was the last line.
  std::string_view header_;
};

}  // namespace tilesmith
