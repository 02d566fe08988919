#include "tuner/cost/work.h"

#include "kernels/problem/data_type.h"
#include "proto/status.h"

namespace tilesmith::cost {

Count ElementsOf(const v1::Node::Tensor& tensor) {
  Count elements = 1;
  for (const int64_t size : tensor.shape()) elements *= size;
  return elements;
}

Count BytesOf(const Site& site, const v1::Node::Tensor& tensor) {
  const v1::DataType dtype = tensor.dtype() ? tensor.dtype() : site.dtype;
  return ElementsOf(tensor) *
         (tensor.element_bytes() > 0 ? tensor.element_bytes() : ElementBytes(dtype));
}

Count BytesOf(const Site& site, const Tensors& tensors) {
  Count bytes;
  for (const v1::Node::Tensor& tensor : tensors) bytes += BytesOf(site, tensor);
  return bytes;
}

Count TensorBytes(const Site& site) {
  return BytesOf(site, site.node.inputs()) + BytesOf(site, site.node.outputs());
}

absl::Status CheckSizes(std::initializer_list<std::pair<std::string_view, int64_t>> sizes,
                        int64_t least) {
  for (const auto& [field, size] : sizes) {
    if (size >= least && size <= kMaxNodeSize) continue;
    return Refuse(field, size, " is out of range; give from ", least, " to ", kMaxNodeSize);
  }
  return absl::OkStatus();
}

absl::Status CheckTensors(std::string_view field, const Tensors& tensors) {
  for (const v1::Node::Tensor& tensor : tensors) {
    if (tensor.shape_size() > kMaxAxes) {
      return Refuse(field, "a tensor has ", tensor.shape_size(), " axes; give at most ", kMaxAxes);
    }
    for (const int64_t size : tensor.shape()) RETURN_IF_ERROR(CheckSizes({{field, size}}));
    RETURN_IF_ERROR(CheckSizes({{"element_bytes", tensor.element_bytes()}}));
    RETURN_IF_ERROR(CheckType(field, tensor.dtype()));
  }
  return absl::OkStatus();
}

absl::Status CheckType(std::string_view field, v1::DataType dtype) {
  if (v1::DataType_IsValid(dtype)) return absl::OkStatus();
  return Refuse(field, "this version does not know the type ", static_cast<int>(dtype),
                "; upgrade Tilesmith");
}

absl::Status OverflowError() {
  return absl::OutOfRangeError(
      "a count of FLOPs, bytes or calls overflows 63 bits; use smaller sizes or fewer trips");
}

}  // namespace tilesmith::cost
