#include "tuner/cost/operators.h"

#include <algorithm>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/status.h"
#include "tuner/cost/products.h"

namespace tilesmith::cost {
namespace {

// Reads every input and writes every output once.
absl::StatusOr<Launches> LowerPass(const Site& site) {
  if (site.node.outputs().empty()) {
    return Refuse("outputs", site.op, " is costed by its bytes; give its inputs and outputs");
  }
  return Launches{Pass(TensorBytes(site))};
}

// Reads no more of its first input than it writes.
absl::StatusOr<Launches> LowerGather(const Site& site) {
  ASSIGN_OR_RETURN(Launches launches, LowerPass(site));
  const Count written = BytesOf(site, site.node.outputs());
  Count& bytes = launches.front().bytes = written;
  for (int i = 0; i < site.node.inputs_size(); ++i) {
    const Count input = BytesOf(site, site.node.inputs(i));
    bytes += i == 0 ? std::min(input, written) : input;
  }
  return launches;
}

// First turns its mask or its counts, the second input or else the only one, into int64 positions.
absl::StatusOr<Launches> LowerPrefixSum(const Site& site) {
  ASSIGN_OR_RETURN(Launches launches, LowerPass(site));
  const Tensors& inputs = site.node.inputs();
  if (inputs.empty()) return Refuse("inputs", "they are missing; give them");
  const v1::Node::Tensor& summed = inputs[std::min(1, inputs.size() - 1)];
  launches.push_back(Pass(BytesOf(site, summed) + ElementsOf(summed) * sizeof(int64_t)));
  return launches;
}

absl::StatusOr<Launches> LowerInlineAsm(const Site& site) {
  if (!site.on_gpu()) return Refuse("op", "inline assembly needs a GPU; choose another target");
  return LowerPass(site);
}

absl::StatusOr<Launches> LowerView(const Site& /*site*/) { return Launches(); }

struct OperatorClass {
  Lowering lowering;
  std::string_view names;
};

constexpr OperatorClass kClasses[] = {
    {LowerProduct,
     "mm addmm bmm baddbmm addbmm scaled_mm int_mm grouped_mm mv addmv dot matmul linear flex_gemm "
     "quantized_linear_fp16 quantized_linear_int8"},
    {LowerConv, "conv conv1d conv2d conv3d convolution cudnn_convolution slow_conv2d_forward"},
    {LowerConvBackward, "conv_backward convolution_backward"},
    {LowerAttention,
     "sdpa sdpa_backward flex_attention flex_attention_backward varlen_attention "
     "varlen_attention_backward scaled_dot_product_attention scaled_dot_product_flash_attention "
     "scaled_dot_product_flash_attention_backward scaled_dot_product_efficient_attention "
     "scaled_dot_product_efficient_attention_backward scaled_dot_product_cudnn_attention "
     "scaled_dot_product_cudnn_attention_backward scaled_dot_product_flash_attention_for_cpu "
     "flash_attention_forward flash_attention_backward efficient_attention_forward "
     "efficient_attention_backward"},
    {LowerBlockSparse,
     "bsr_dense_mm bsr_dense_addmm int_bsr_dense_addmm sampled_addmm bsr_softmax bsr_attention "
     "scatter_mm"},
    // Elementwise operators and fills.
    {LowerPass,
     "elementwise add sub mul div neg abs exp log pow rsqrt sqrt sin cos tanh sigmoid where "
     "maximum minimum fmin fmax clamp clamp_min clamp_max relu silu gelu elu leaky_relu hardtanh "
     "rrelu rrelu_with_noise lerp round angle lcm bitwise_and bitwise_or to_copy "
     "convert_element_type dropout native_dropout masked_fill foreach_lerp foreach_addcmul "
     "foreach_addcdiv embedding_bag_byte_unpack native_batch_norm_legit_no_training "
     "silu_backward gelu_backward threshold_backward full full_like zeros ones fill arange "
     "tril_indices triu_indices hann_window rand randn randint rand_like randn_like randint_like "
     "bernoulli uniform normal eq ne lt le gt ge logical_and logical_or logical_not bitwise_not "
     "erf reciprocal zeros_like ones_like scalar_tensor"},
    {LowerInlineAsm, "inline_asm inline_asm_elementwise"},
    // Reductions.
    {LowerPass,
     "reduction sum mean var max min argmax amax amin any all cumsum topk softmax log_softmax "
     "softmax_backward softmax_backward_data log_softmax_backward_data rms_norm layer_norm "
     "native_layer_norm native_layer_norm_backward group_norm native_group_norm batch_norm "
     "native_batch_norm native_batch_norm_legit miopen_batch_norm batch_norm_backward "
     "native_batch_norm_backward vector_norm linalg_vector_norm dist choose_qparams cross_entropy "
     "avg_pool2d avg_pool3d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices "
     "adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d "
     "avg_pool2d_backward avg_pool3d_backward adaptive_avg_pool2d_backward "
     "max_pool2d_with_indices_backward max_pool3d_with_indices_backward"},
    // Data movement.
    {LowerPass,
     "data_movement copy clone cat stack index_add index_reduce index_put put scatter scatter_add "
     "embedding_backward embedding_dense_backward nll_loss2d_backward searchsorted bucketize flip "
     "constant_pad_nd grid_sampler_2d upsample_bilinear2d view_copy permute_copy unbind_copy "
     "shard_dim_alltoall"},
    {LowerGather, "embedding index_select gather index narrow_copy"},
    {LowerPrefixSum, "masked_scatter repeat_interleave"},
    {LowerView,
     "view reshape permute transpose t expand squeeze unsqueeze slice select narrow split unbind "
     "alias getitem lift detach conj empty empty_like empty_permuted sym_constrain_range "
     "sym_constrain_range_for_size split_with_sizes unsafe_view as_strided"},
};

}  // namespace

std::array<std::string_view, 3> Spellings(std::string_view op) {
  std::string_view bare = op;
  absl::ConsumePrefix(&bare, "torch.ops.");
  for (const std::string_view space : {"aten.", "aten::", "prims.", "higher_order."}) {
    if (absl::ConsumePrefix(&bare, space)) break;
  }
  // What is left is "name.overload", or "space.name.overload" outside the known namespaces.
  const size_t overload = bare.size() - std::min(bare.rfind('.'), bare.size());
  const bool foreign = bare.size() == op.size() || bare.find('.') != bare.rfind('.');
  if (!foreign) bare.remove_suffix(overload);
  bare = absl::StripSuffix(absl::StripPrefix(bare, "_"), "_");
  return {op, op.substr(0, op.size() - overload), bare};
}

Lowering FindOperator(std::string_view name) {
  static const absl::NoDestructor<absl::flat_hash_map<std::string_view, Lowering>> operators([] {
    absl::flat_hash_map<std::string_view, Lowering> table;
    for (const auto& [lowering, names] : kClasses) {
      for (const std::string_view one : absl::StrSplit(names, ' ')) table[one] = lowering;
    }
    return table;
  }());
  const auto found = operators->find(name);
  return found == operators->end() ? nullptr : found->second;
}

}  // namespace tilesmith::cost
