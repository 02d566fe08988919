// cuDNN's backend API, with typed attributes and owned descriptors.
#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/runtime/shared_library.h"
#include "proto/status.h"

namespace tilesmith::cudnn {

#define TILESMITH_CUDNN_FUNCTIONS(X) \
  X(cudnnBackendCreateDescriptor)    \
  X(cudnnBackendDestroyDescriptor)   \
  X(cudnnBackendExecute)             \
  X(cudnnBackendFinalize)            \
  X(cudnnBackendGetAttribute)        \
  X(cudnnBackendSetAttribute)        \
  X(cudnnCreate)                     \
  X(cudnnDestroy)                    \
  X(cudnnGetErrorString)             \
  X(cudnnGetLastErrorString)         \
  X(cudnnGetVersion)                 \
  X(cudnnSetStream)

struct Api {
  // Loads the library once. NOT_FOUND holds the loader's message.
  static absl::StatusOr<const Api*> Get();

  // RESOURCE_EXHAUSTED for lack of memory, else INTERNAL. The message has the call, the number of
  // the attribute or descriptor type that it was about, and cuDNN's own account.
  absl::Status Check(cudnnStatus_t result, std::string_view call, int subject = -1) const;

  TILESMITH_CUDNN_FUNCTIONS(TILESMITH_DECLARE_FUNCTION)
};

// A cudnnBackendDescriptor_t that is told apart from other pointers. It owns nothing.
struct Descriptor {
  cudnnBackendDescriptor_t raw = nullptr;
};
static_assert(sizeof(Descriptor) == sizeof(cudnnBackendDescriptor_t));

constexpr auto TypeOf(const Descriptor* /*values*/) { return CUDNN_TYPE_BACKEND_DESCRIPTOR; }
constexpr auto TypeOf(const bool* /*values*/) { return CUDNN_TYPE_BOOLEAN; }
constexpr auto TypeOf(const cudnnBackendBehaviorNote_t* /*values*/) {
  return CUDNN_TYPE_BEHAVIOR_NOTE;
}
constexpr auto TypeOf(const cudnnBackendHeurMode_t* /*values*/) { return CUDNN_TYPE_HEUR_MODE; }
constexpr auto TypeOf(const cudnnBackendKnobType_t* /*values*/) { return CUDNN_TYPE_KNOB_TYPE; }
constexpr auto TypeOf(const cudnnBackendNumericalNote_t* /*values*/) {
  return CUDNN_TYPE_NUMERICAL_NOTE;
}
constexpr auto TypeOf(const cudnnConvolutionMode_t* /*values*/) {
  return CUDNN_TYPE_CONVOLUTION_MODE;
}
constexpr auto TypeOf(const cudnnDataType_t* /*values*/) { return CUDNN_TYPE_DATA_TYPE; }
constexpr auto TypeOf(const cudnnHandle_t* /*values*/) { return CUDNN_TYPE_HANDLE; }
constexpr auto TypeOf(const float* /*values*/) { return CUDNN_TYPE_FLOAT; }
constexpr auto TypeOf(const int64_t* /*values*/) { return CUDNN_TYPE_INT64; }
constexpr auto TypeOf(void* const* /*values*/) { return CUDNN_TYPE_VOID_PTR; }

// An attribute with its value, or its contiguous values, to which it only refers.
struct Attribute {
  template <typename Value>
  Attribute(cudnnBackendAttributeName_t name, const Value& value) : name(name) {
    if constexpr (requires { value.size(); }) {
      type = TypeOf(value.data());
      count = static_cast<int64_t>(value.size());
      values = static_cast<const void*>(value.data());
    } else {
      type = TypeOf(&value);
      values = static_cast<const void*>(&value);
    }
  }

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count = 1;
  const void* values;
};

// Makes and reads descriptors. It owns those that it makes, and destroys the newest first.
class Descriptors {
 public:
  explicit Descriptors(const Api& api) : api_(api) {}
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  // A finalized descriptor. An attribute with no values stays unset.
  absl::StatusOr<Descriptor> Make(cudnnBackendDescriptorType_t type,
                                  absl::Span<const Attribute> attributes);

  absl::StatusOr<int64_t> Count(Descriptor owner, cudnnBackendAttributeName_t name) const;

  template <typename Value>
  absl::StatusOr<Value> One(Descriptor owner, cudnnBackendAttributeName_t name) const {
    std::vector<Value> values(1);
    RETURN_IF_ERROR(Read(owner, name, values));
    if (values.empty()) return Missing(name);
    return values.front();
  }

  template <typename Value>
  absl::StatusOr<std::vector<Value>> List(Descriptor owner, cudnnBackendAttributeName_t name,
                                          int64_t most) const {
    std::vector<Value> values(most);
    RETURN_IF_ERROR(Read(owner, name, values));
    return values;
  }

  // An attribute's descriptors, which are of this `type`.
  absl::StatusOr<std::vector<Descriptor>> Children(Descriptor owner,
                                                   cudnnBackendAttributeName_t name,
                                                   cudnnBackendDescriptorType_t type, int64_t most);
  absl::StatusOr<Descriptor> Child(Descriptor owner, cudnnBackendAttributeName_t name,
                                   cudnnBackendDescriptorType_t type);

 private:
  static absl::Status Missing(cudnnBackendAttributeName_t name);

  absl::StatusOr<Descriptor> Create(cudnnBackendDescriptorType_t type);

  // Fills `values`, and shortens it if there are fewer.
  template <typename Value>
  absl::Status Read(Descriptor owner, cudnnBackendAttributeName_t name,
                    std::vector<Value>& values) const {
    if (values.empty()) return absl::OkStatus();
    int64_t count = 0;
    RETURN_IF_ERROR(
        api_.Check(api_.cudnnBackendGetAttribute(owner.raw, name, TypeOf(values.data()),
                                                 std::ssize(values), &count, values.data()),
                   "cudnnBackendGetAttribute", name));
    if (count < std::ssize(values)) values.resize(count);
    return absl::OkStatus();
  }

  const Api& api_;
  std::vector<Descriptor> owned_;
};

}  // namespace tilesmith::cudnn
