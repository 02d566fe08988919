#include "kernels/runtime/cudnn_call.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/problem/data_type.h"

namespace tilesmith::cudnn {
namespace {

// The operation of one pass, and its names for the parts that all passes have.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t x, w, y, convolution, alpha, beta;
};

// By v1::Convolution::Pass.
constexpr std::array<PassNames, 3> kPasses = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

absl::StatusOr<Descriptor> MakeTensor(const v1::CudnnCall::Operand& tensor, v1::DataType dtype,
                                      int64_t id, Descriptors& descriptors) {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  if (Is16Bit(dtype)) type = dtype == v1::FP16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return descriptors.Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                          {{CUDNN_ATTR_TENSOR_DATA_TYPE, type},
                           {CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.extents()},
                           {CUDNN_ATTR_TENSOR_STRIDES, tensor.strides()},
                           {CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
                           {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16}}});
}

// cuDNN works out the groups from the channels of x and w.
absl::StatusOr<Descriptor> MakeConvolution(const v1::CudnnCall& call,
                                           absl::Span<const Descriptor> tensors,
                                           Descriptors& descriptors) {
  ASSIGN_OR_RETURN(
      const Descriptor convolution,
      descriptors.Make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                       {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT},
                        {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
                        {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{call.stride_size()}},
                        {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, call.padding()},
                        {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, call.padding()},
                        {CUDNN_ATTR_CONVOLUTION_DILATIONS, call.dilation()},
                        {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call.stride()}}));
  const PassNames& names = kPasses[call.pass()];
  return descriptors.Make(names.operation, {{names.x, tensors[0]},
                                            {names.w, tensors[1]},
                                            {names.y, tensors[2]},
                                            {names.convolution, convolution},
                                            {names.alpha, 1.0F},
                                            {names.beta, 0.0F}});
}

absl::StatusOr<Descriptor> MakeAttention(absl::Span<const Descriptor> tensors,
                                         Descriptors& descriptors) {
  constexpr std::array<int64_t, 4> kOnes = {1, 1, 1, 1};
  ASSIGN_OR_RETURN(
      const Descriptor scale,
      descriptors.Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                       {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_DATA_FLOAT},
                        {CUDNN_ATTR_TENSOR_DIMENSIONS, kOnes},
                        {CUDNN_ATTR_TENSOR_STRIDES, kOnes},
                        {CUDNN_ATTR_TENSOR_UNIQUE_ID, int64_t{std::ssize(tensors)} + kFirstId},
                        {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{4}},
                        {CUDNN_ATTR_TENSOR_IS_BY_VALUE, true}}));
  return descriptors.Make(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
                          {{CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensors[0]},
                           {CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensors[1]},
                           {CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensors[2]},
                           {CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensors[3]},
                           {CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, tensors.subspan(4)},
                           {CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, scale}});
}

}  // namespace

Call::Call(v1::Step step) : step_(std::move(step)) {}

const LibrarySettings& Call::settings() const {
  return is_attention() ? step_.cudnn_attention().settings() : step_.cudnn().settings();
}

const v1::Address& Call::workspace() const {
  return is_attention() ? step_.cudnn_attention().workspace() : step_.cudnn().workspace();
}

v1::DataType Call::dtype() const {
  return is_attention() ? step_.cudnn_attention().dtype() : step_.cudnn().dtype();
}

std::vector<const v1::CudnnCall::Operand*> Call::Tensors() const {
  if (!is_attention()) return {&step_.cudnn().x(), &step_.cudnn().w(), &step_.cudnn().y()};
  const v1::CudnnAttentionCall& call = step_.cudnn_attention();
  std::vector tensors = {&call.q(), &call.k(), &call.v(), &call.o()};
  if (call.has_lse()) tensors.push_back(&call.lse());
  return tensors;
}

std::string Call::OperationKey() const {
  v1::Step bare = step_;
  const auto strip = [](auto& call) {
    call.clear_settings();
    call.clear_workspace();
  };
  is_attention() ? strip(*bare.mutable_cudnn_attention()) : strip(*bare.mutable_cudnn());
  return bare.SerializeAsString();
}

absl::StatusOr<Descriptor> Call::MakeOperation(Descriptors& descriptors) const {
  if (!v1::Convolution::Pass_IsValid(step_.cudnn().pass()) ||
      (dtype() != v1::FP32 && !Is16Bit(dtype()))) {
    return absl::InvalidArgumentError(
        "a cuDNN call has an unknown pass or type; upgrade Tilesmith");
  }
  std::vector<Descriptor> tensors;
  for (const v1::CudnnCall::Operand* tensor : Tensors()) {
    const v1::DataType type = tensor == &step_.cudnn_attention().lse() ? v1::FP32 : dtype();
    const int64_t id = kFirstId + std::ssize(tensors);
    ASSIGN_OR_RETURN(tensors.emplace_back(), MakeTensor(*tensor, type, id, descriptors));
  }
  if (is_attention()) return MakeAttention(tensors, descriptors);
  return MakeConvolution(step_.cudnn(), tensors, descriptors);
}

bool Call::Allows(absl::Span<const cudnnBackendNumericalNote_t> notes) const {
  const auto has = [&](cudnnBackendNumericalNote_t note) {
    return std::ranges::count(notes, note) > 0;
  };
  // Fused attention always rounds its weights to 16 bits.
  if (is_attention()) return !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  const v1::CudnnCall& call = step_.cudnn();
  const bool fp32 = call.dtype() == v1::FP32;
  const bool tensor_cores = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  // A transform magnifies rounding errors, which leaves enough bits only of whole fp32 values, and
  // only with small tiles.
  const bool transforms = has(CUDNN_NUMERICAL_NOTE_FFT) || has(CUDNN_NUMERICAL_NOTE_WINOGRAD);
  if (transforms && (!fp32 || tensor_cores || has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13))) {
    return false;
  }
  if (fp32 && tensor_cores && !call.numerics().allow_tf32()) return false;
  if (has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && !call.numerics().allow_nondeterminism()) {
    return false;
  }
  return !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
}

// Engines that change the layout copy every tensor, with its channels padded.
int64_t Call::MostWorkspaceBytes() const {
  int64_t elements = 0;
  for (const v1::CudnnCall::Operand* tensor : Tensors()) {
    elements += tensor->extents(0) * tensor->strides(0);
  }
  return (int64_t{1} << 30) + 4 * elements * ElementBytes(dtype());
}

}  // namespace tilesmith::cudnn
