#include "kernels/runtime/cudnn_backend.h"

#include <array>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"

namespace tilesmith::cudnn {

absl::StatusOr<const Api*> Api::Get() {
  static const absl::NoDestructor<absl::StatusOr<Api>> loaded([]() -> absl::StatusOr<Api> {
    ASSIGN_OR_RETURN(SharedLibrary library, SharedLibrary::Open("libcudnn.so.9"));
    Api api;
    TILESMITH_CUDNN_FUNCTIONS(TILESMITH_BIND_FUNCTION)
    RETURN_IF_ERROR(library.status());
    return api;
  }());
  RETURN_IF_ERROR(loaded->status());
  return &**loaded;
}

absl::Status Api::Check(cudnnStatus_t result, std::string_view call, int subject) const {
  if (result == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  std::array<char, 1024> account{};
  cudnnGetLastErrorString(account.data(), account.size() - 1);
  const bool no_memory = result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                         result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  return {
      no_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
      absl::StrCat(call, subject < 0 ? "" : absl::StrCat("(", subject, ")"), ": ",
                   cudnnGetErrorString(result), account[0] == '\0' ? "" : ": ", account.data())};
}

Descriptors::~Descriptors() {
  for (; !owned_.empty(); owned_.pop_back()) api_.cudnnBackendDestroyDescriptor(owned_.back().raw);
}

absl::Status Descriptors::Missing(cudnnBackendAttributeName_t name) {
  return absl::InternalError(absl::StrCat("cudnnBackendGetAttribute(", name, ") gave no value"));
}

absl::StatusOr<Descriptor> Descriptors::Create(cudnnBackendDescriptorType_t type) {
  Descriptor descriptor;
  RETURN_IF_ERROR(api_.Check(api_.cudnnBackendCreateDescriptor(type, &descriptor.raw),
                             "cudnnBackendCreateDescriptor", type));
  return owned_.emplace_back(descriptor);
}

absl::StatusOr<Descriptor> Descriptors::Make(cudnnBackendDescriptorType_t type,
                                             absl::Span<const Attribute> attributes) {
  ASSIGN_OR_RETURN(const Descriptor descriptor, Create(type));
  for (const Attribute& attribute : attributes) {
    if (attribute.count == 0) continue;
    RETURN_IF_ERROR(
        api_.Check(api_.cudnnBackendSetAttribute(descriptor.raw, attribute.name, attribute.type,
                                                 attribute.count, attribute.values),
                   "cudnnBackendSetAttribute", attribute.name));
  }
  RETURN_IF_ERROR(
      api_.Check(api_.cudnnBackendFinalize(descriptor.raw), "cudnnBackendFinalize", type));
  return descriptor;
}

absl::StatusOr<int64_t> Descriptors::Count(Descriptor owner,
                                           cudnnBackendAttributeName_t name) const {
  int64_t count = 0;
  RETURN_IF_ERROR(
      api_.Check(api_.cudnnBackendGetAttribute(owner.raw, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0,
                                               &count, nullptr),
                 "cudnnBackendGetAttribute", name));
  return count;
}

absl::StatusOr<std::vector<Descriptor>> Descriptors::Children(Descriptor owner,
                                                              cudnnBackendAttributeName_t name,
                                                              cudnnBackendDescriptorType_t type,
                                                              int64_t most) {
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> children(most);
  for (Descriptor& child : children) {
    ASSIGN_OR_RETURN(child, Create(type));
  }
  RETURN_IF_ERROR(Read(owner, name, children));
  return children;
}

absl::StatusOr<Descriptor> Descriptors::Child(Descriptor owner, cudnnBackendAttributeName_t name,
                                              cudnnBackendDescriptorType_t type) {
  ASSIGN_OR_RETURN(const std::vector<Descriptor> children, Children(owner, name, type, 1));
  if (children.empty()) return Missing(name);
  return children.front();
}

}  // namespace tilesmith::cudnn
