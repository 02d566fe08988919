// What a node of a graph asks of a device, before any time is put on it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "proto/graph.pb.h"
#include "proto/target.pb.h"
#include "tuner/cost/count.h"

namespace tilesmith::cost {

// The largest size along one axis of a node, and the most axes of a tensor.
inline constexpr int64_t kMaxNodeSize = int64_t{1} << 40;
inline constexpr int kMaxAxes = 16;

// One launch.
struct Work {
  Count dense;
  Count useful;
  Count bytes;
  // The type in which it multiplies.
  v1::DataType dtype = v1::BF16;
  // The same work as something that may be tuned. It need be neither canonical nor valid.
  std::optional<v1::Problem> problem;
};
using Launches = std::vector<Work>;

// A launch that only moves bytes.
inline Work Pass(Count bytes) {
  Work work;
  work.bytes = bytes;
  return work;
}

// A node whose tensors have been checked, with all that surrounds it.
struct Site {
  const v1::Node& node;
  // The operator's name as the tables spell it.
  std::string_view op;
  v1::DataType dtype;
  const v1::Target& target;
  const v1::Graph::Compiler& compiler;

  bool on_gpu() const { return target.backend() != v1::CPU; }
};

using Tensors = google::protobuf::RepeatedPtrField<v1::Node::Tensor>;

Count ElementsOf(const v1::Node::Tensor& tensor);
Count BytesOf(const Site& site, const v1::Node::Tensor& tensor);
Count BytesOf(const Site& site, const Tensors& tensors);
// Of the node's inputs and outputs.
Count TensorBytes(const Site& site);

// INVALID_ARGUMENT, in the form "field: complaint".
template <typename... Words>
absl::Status Refuse(std::string_view field, const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(field, ": ", words...));
}

// Refuses the first of the named sizes that lies outside [least, kMaxNodeSize].
absl::Status CheckSizes(std::initializer_list<std::pair<std::string_view, int64_t>> sizes,
                        int64_t least = 0);
absl::Status CheckTensors(std::string_view field, const Tensors& tensors);
absl::Status CheckType(std::string_view field, v1::DataType dtype);

// OUT_OF_RANGE.
absl::Status OverflowError();

}  // namespace tilesmith::cost
