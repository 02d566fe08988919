// What a plan's step asks of cuDNN, whichever operation it is.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/runtime/cudnn_backend.h"
#include "kernels/runtime/device.h"
#include "proto/plan.pb.h"

namespace tilesmith::cudnn {

inline constexpr int64_t kFirstId = 1;

class Call {
 public:
  // Takes a step of `cudnn` or `cudnn_attention`.
  explicit Call(v1::Step step);

  bool is_attention() const { return step_.has_cudnn_attention(); }
  // Engines' indices mean the same for calls of one kind.
  int kind() const { return is_attention() ? -1 : step_.cudnn().pass(); }
  const LibrarySettings& settings() const;
  const v1::Address& workspace() const;

  // Their ids count from kFirstId, and attention's scale has the next one.
  std::vector<const v1::CudnnCall::Operand*> Tensors() const;

  // Equal for calls that differ only in their settings and workspace.
  std::string OperationKey() const;

  absl::StatusOr<Descriptor> MakeOperation(Descriptors& descriptors) const;

  bool Allows(absl::Span<const cudnnBackendNumericalNote_t> notes) const;
  int64_t MostWorkspaceBytes() const;

 private:
  v1::DataType dtype() const;

  v1::Step step_;
};

}  // namespace tilesmith::cudnn
