// Matrix products and convolutions.
#include <algorithm>
#include <string_view>

#include "absl/numeric/int128.h"
#include "kernels/problem/data_type.h"
#include "kernels/problem/gemm_view.h"
#include "proto/status.h"
#include "tuner/cost/products.h"

namespace tilesmith::cost {
namespace {

using Sizes = google::protobuf::RepeatedField<int64_t>;

bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, op) != names.end();
}

v1::DataType ProductType(const Site& site) {
  if (IsOneOf(site.op, {"int_mm", "quantized_linear_int8"})) return v1::INT8;
  if (site.op == "quantized_linear_fp16") return v1::FP16;
  if (site.op == "scaled_mm" && ElementBytes(site.dtype) != 1) return v1::FP8_E4M3;
  return site.dtype;
}

// The node as a GEMM. Its sizes are in range, but may be too large for any kernel.
absl::StatusOr<v1::Gemm> GemmOf(const Site& site) {
  if (!site.node.has_product()) return Refuse("product", "it is missing; give m, n and k");
  const v1::Node::Product& product = site.node.product();
  const int64_t batch = product.has_batch() ? product.batch() : 1;
  const int64_t m = site.op == "dot" ? 1 : product.m();
  const int64_t n = IsOneOf(site.op, {"dot", "mv", "addmv"}) ? 1 : product.n();
  RETURN_IF_ERROR(CheckSizes(
      {{"product.m", m}, {"product.n", n}, {"product.k", product.k()}, {"product.batch", batch}}));
  v1::Gemm gemm;
  gemm.set_m(m);
  gemm.set_n(n);
  gemm.set_k(product.k());
  gemm.set_dtype(ProductType(site));
  if (product.transposed_a()) gemm.mutable_a()->set_transposed(true);
  if (product.transposed_b()) gemm.mutable_b()->set_transposed(true);

  if (site.op == "grouped_mm") {
    if (batch < 1 || batch > INT32_MAX) {
      return Refuse("product.batch", batch, " is no number of groups; give at least 1");
    }
    gemm.set_groups(batch);
  } else if (site.op == "addbmm") {
    // The sum over the batch is one long product.
    const Count k = Count(product.k()) * batch;
    if (k.overflowed()) return OverflowError();
    gemm.set_k(k.value());
  } else if (IsOneOf(site.op, {"bmm", "baddbmm", "matmul", "flex_gemm"})) {
    gemm.set_batch(batch);
  } else if (batch != 1) {
    return Refuse("product.batch", site.op, " has no batch; use bmm or baddbmm");
  }

  const double beta = product.has_beta() ? product.beta() : 1;
  const bool adds = beta != 0 && IsOneOf(site.op, {"addmm", "baddbmm", "addbmm", "addmv"});
  if (adds || (product.bias() && beta != 0)) {
    gemm.set_addend(product.bias() ? v1::Gemm::BIAS : v1::Gemm::MATRIX);
  }
  gemm.set_alpha_beta((product.has_alpha() && product.alpha() != 1) || (adds && beta != 1));
  if (site.op == "scaled_mm") {
    gemm.set_a_scaling(v1::Gemm::PER_TENSOR);
    gemm.set_b_scaling(v1::Gemm::PER_TENSOR);
  }
  return gemm;
}

// The sizes of a convolution's tensors, in elements. A node may be larger than a Problem may be.
struct ConvCounts {
  Count input;
  Count weight;
  Count output;
  Count flops;
};

absl::StatusOr<int64_t> AlongAxis(std::string_view field, const Sizes& sizes, int axis, int axes,
                                  int64_t least) {
  if (sizes.size() > 1 && sizes.size() != axes) {
    return Refuse(field, "it has ", sizes.size(), " values; give one, or one for each axis");
  }
  const int64_t size = sizes.empty() ? least : sizes[sizes.size() == 1 ? 0 : axis];
  RETURN_IF_ERROR(CheckSizes({{field, size}}, least));
  return size;
}

absl::StatusOr<ConvCounts> CountConv(const v1::Convolution& conv) {
  const int axes = conv.extent_size();
  if (axes < 1 || axes > 3) return Refuse("conv.extent", "give the input's one to three sizes");
  if (conv.kernel().empty()) return Refuse("conv.kernel", "it is missing; give its sizes");
  const int64_t groups = conv.has_groups() ? conv.groups() : 1;
  RETURN_IF_ERROR(CheckSizes({{"conv.batch", conv.batch()},
                              {"conv.in_channels", conv.in_channels()},
                              {"conv.out_channels", conv.out_channels()}}));
  RETURN_IF_ERROR(CheckSizes({{"conv.groups", groups}}, 1));
  if (conv.in_channels() % groups != 0 || conv.out_channels() % groups != 0) {
    return Refuse("conv.groups", groups, " does not divide both numbers of channels");
  }
  Count inputs = 1;
  Count outputs = 1;
  Count taps = 1;
  for (int axis = 0; axis < axes; ++axis) {
    const auto along = [&](std::string_view field, const Sizes& sizes, int64_t least) {
      return AlongAxis(field, sizes, axis, axes, least);
    };
    ASSIGN_OR_RETURN(const absl::int128 input, along("conv.extent", conv.extent(), 1));
    ASSIGN_OR_RETURN(const absl::int128 kernel, along("conv.kernel", conv.kernel(), 1));
    ASSIGN_OR_RETURN(const int64_t stride, along("conv.stride", conv.stride(), 1));
    ASSIGN_OR_RETURN(const int64_t padding, along("conv.padding", conv.padding(), 0));
    ASSIGN_OR_RETURN(const int64_t dilation, along("conv.dilation", conv.dilation(), 1));
    ASSIGN_OR_RETURN(const int64_t extra, along("conv.output_padding", conv.output_padding(), 0));
    const absl::int128 span = dilation * (kernel - 1) + 1;
    const absl::int128 output = conv.transposed()
                                    ? (input - 1) * stride - 2 * padding + span + extra
                                    : (input + 2 * padding - span + stride) / stride;
    if (output < 1) {
      return Refuse("conv.extent", "axis ", axis, " has no output; check its kernel and padding");
    }
    if (output > INT64_MAX) return OverflowError();
    inputs *= static_cast<uint64_t>(input);
    outputs *= static_cast<uint64_t>(output);
    taps *= static_cast<uint64_t>(kernel);
  }
  const Count weight = taps * conv.in_channels() * (conv.out_channels() / groups);
  return ConvCounts{.input = inputs * conv.batch() * conv.in_channels(),
                    .weight = weight,
                    .output = outputs * conv.batch() * conv.out_channels(),
                    .flops = 2 * weight * conv.batch() * (conv.transposed() ? inputs : outputs)};
}

v1::DataType ConvType(const Site& site) {
  return site.node.conv().dtype() ? site.node.conv().dtype() : site.dtype;
}

absl::StatusOr<ConvCounts> CheckConv(const Site& site) {
  if (!site.node.has_conv()) return Refuse("conv", "it is missing; give the convolution's sizes");
  RETURN_IF_ERROR(CheckType("conv.dtype", site.node.conv().dtype()));
  return CountConv(site.node.conv());
}

// Every pass reads two of the three tensors and writes the third.
Work ConvPass(const Site& site, const ConvCounts& counts, v1::Convolution::Pass pass) {
  const Count elements = counts.flops == 0 ? 0 : counts.input + counts.weight + counts.output;
  Work work{counts.flops, counts.flops, elements * ElementBytes(ConvType(site)), ConvType(site),
            v1::Problem()};
  v1::Convolution& conv = *work.problem->mutable_conv() = site.node.conv();
  conv.set_dtype(work.dtype);
  conv.set_pass(pass);
  return work;
}

}  // namespace

absl::StatusOr<Launches> LowerProduct(const Site& site) {
  ASSIGN_OR_RETURN(v1::Gemm gemm, GemmOf(site));
  const Count batch = gemm.has_batch() ? gemm.batch() : 1;
  const Count outputs = batch * gemm.m() * gemm.n();
  const Count inputs = batch * gemm.k() * (gemm.m() + Count(gemm.n()) * std::max(gemm.groups(), 1));
  Count addends = 0;
  if (gemm.addend()) addends = gemm.addend() == v1::Gemm::BIAS ? gemm.n() : outputs;

  Launches launches(1);
  Work& work = launches.front();
  work.dtype = gemm.dtype();
  work.dense = work.useful = 2 * outputs * gemm.k();
  if (outputs == 0) return launches;
  work.bytes = inputs * ElementBytes(work.dtype) +
               (outputs + addends) * ElementBytes(DefaultOutputType(work.dtype));
  // What the fused tail reads and writes beside the product's own operands.
  if (site.op == "flex_gemm") work.bytes += TensorBytes(site);
  // A compiler runs addmv as a reduction.
  if (site.op != "addmv") *work.problem.emplace().mutable_gemm() = std::move(gemm);
  return launches;
}

absl::StatusOr<Launches> LowerConv(const Site& site) {
  ASSIGN_OR_RETURN(const ConvCounts counts, CheckConv(site));
  return Launches{ConvPass(site, counts, v1::Convolution::FORWARD)};
}

absl::StatusOr<Launches> LowerConvBackward(const Site& site) {
  ASSIGN_OR_RETURN(const ConvCounts counts, CheckConv(site));
  const auto& mask = site.node.output_mask();
  if (mask.size() != 3) {
    return Refuse("output_mask", "give three values: for the input, the weight and the bias");
  }
  Launches launches;
  if (mask[0]) launches.push_back(ConvPass(site, counts, v1::Convolution::INPUT_GRADIENT));
  if (mask[1]) launches.push_back(ConvPass(site, counts, v1::Convolution::WEIGHT_GRADIENT));
  if (mask[2] && launches.empty()) launches.push_back(BiasGradient(site));
  return launches;
}

Work BiasGradient(const Site& site) {
  const v1::Convolution& conv = site.node.conv();
  const Count summed = conv.in_channels() == 0 ? 0 : CountConv(conv)->output;
  return Pass((summed + conv.out_channels()) * ElementBytes(ConvType(site)));
}

}  // namespace tilesmith::cost
