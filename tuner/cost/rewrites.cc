#include "tuner/cost/rewrites.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/problem/data_type.h"
#include "tuner/cost/products.h"

namespace tilesmith::cost {
namespace {

int64_t M(const Site& site) { return site.node.product().m(); }
int64_t N(const Site& site) { return site.node.product().n(); }
int64_t K(const Site& site) { return site.node.product().k(); }

bool Always(const Site& /*site*/) { return true; }

bool IsTunedVector(const Site& site) {
  return site.on_gpu() && site.compiler.coordinate_descent() && (M(site) == 1 || N(site) == 1);
}

bool IsOuterProduct(const Site& site) { return K(site) == 1 && M(site) != 1 && N(site) != 1; }

bool IsCpuDot(const Site& site) { return !site.on_gpu() && M(site) == 1 && N(site) == 1; }

bool HasOneTerm(const Site& site) { return K(site) == 1; }

bool IsVectorOrDot(const Site& site) { return IsTunedVector(site) || IsCpuDot(site); }

bool IsSmallOuterProduct(const Site& site) {
  return IsOuterProduct(site) && (site.on_gpu() || (M(site) > 0 && M(site) + N(site) <= 32));
}

bool IsOuterSum(const Site& site) {
  const v1::Node::Product& product = site.node.product();
  const bool no_addend = product.has_beta() && product.beta() == 0;
  return site.on_gpu() && IsOuterProduct(site) && !(no_addend && site.target.backend() == v1::CUDA);
}

bool IsSmallCpuRow(const Site& site) {
  return !site.on_gpu() && M(site) == 1 && (N(site) == 1 || (K(site) <= 16 && N(site) <= 16));
}

bool HasOneAxisToWiden(const Site& site) {
  return site.compiler.conv1d_as_conv2d() && site.node.conv().extent_size() == 1;
}

bool WantsBiasOnGpu(const Site& site) { return site.on_gpu() && site.node.output_mask(2); }

bool HasSmallWindow(const Site& site) {
  constexpr int kLargestWindow = 25;
  Count elements = 1;
  for (const int64_t size : site.node.window()) elements *= size;
  // One size stands for every axis.
  if (site.node.window_size() == 1) {
    elements *= site.op == "max_pool3d_with_indices" ? elements * elements : elements;
  }
  return !site.node.window().empty() && elements <= kLargestWindow;
}

std::vector<const v1::Node::Tensor*> FilledInputs(const Site& site) {
  std::vector<const v1::Node::Tensor*> filled;
  for (const v1::Node::Tensor& input : site.node.inputs()) {
    if (ElementsOf(input) != 0) filled.push_back(&input);
  }
  return filled;
}

bool HasOneInput(const Site& site) { return FilledInputs(site).size() == 1; }

bool HasEmptyInput(const Site& site) {
  return std::ssize(FilledInputs(site)) < site.node.inputs_size();
}

bool RepeatsOneInput(const Site& site) {
  const std::vector<const v1::Node::Tensor*> inputs = FilledInputs(site);
  return inputs.size() > 1 && std::ranges::all_of(inputs, [&](const v1::Node::Tensor* input) {
           return !input->name().empty() && input->name() == inputs.front()->name();
         });
}

// No GEMM config applies, and 16-bit inputs are widened.
void LeaveMatrixUnits(const Site& /*site*/, Launches& launches) {
  Work& work = launches.front();
  work.problem.reset();
  if (Is16Bit(work.dtype)) work.dtype = v1::FP32;
}

void AddTrailingAxis(const Site& /*site*/, Launches& launches) {
  v1::Convolution& conv = *launches.front().problem->mutable_conv();
  for (auto* ones : {conv.mutable_extent(), conv.mutable_kernel(), conv.mutable_stride(),
                     conv.mutable_dilation()}) {
    if (!ones->empty()) ones->Add(1);
  }
  for (auto* zeros : {conv.mutable_padding(), conv.mutable_output_padding()}) {
    if (!zeros->empty()) zeros->Add(0);
  }
}

void SplitOffBias(const Site& site, Launches& launches) {
  if (site.node.output_mask(0) || site.node.output_mask(1)) launches.push_back(BiasGradient(site));
}

void PackWeights(const Site& site, Launches& launches) {
  if (site.node.product().constant_b()) return;
  launches.push_back(Pass(Count(2) * N(site) * K(site) * ElementBytes(launches.front().dtype)));
}

// t = g * y; s = the row sums of t; t - y * s.
void SplitSoftmaxGradient(const Site& site, Launches& launches) {
  const Count matrix = BytesOf(site, site.node.outputs(0));
  launches = {Pass(3 * matrix), Pass(matrix), Pass(3 * matrix)};
}

void KeepOffsets(const Site& site, Launches& launches) {
  const v1::Node::Tensor& values = site.node.outputs(0);
  const Count offsets = ElementsOf(values);
  launches = {Pass(BytesOf(site, site.node.inputs()) + BytesOf(site, values) + offsets),
              Pass(offsets + offsets * sizeof(int64_t))};
}

void ReadOnce(const Site& site, Launches& launches) {
  launches = {
      Pass(BytesOf(site, *FilledInputs(site).front()) + BytesOf(site, site.node.outputs()))};
}

// Empty inputs have no bytes to begin with.
void KeepLaunches(const Site& /*site*/, Launches& /*launches*/) {}

struct Rule {
  std::string_view name;
  // Unused places are empty.
  std::array<std::string_view, 3> operators;
  bool (*matches)(const Site&);
  void (*apply)(const Site&, Launches&);
};

constexpr Rule kRules[] = {
    {"mm_as_reduction", {"mm"}, IsTunedVector, LeaveMatrixUnits},
    {"mm_as_multiply", {"mm"}, IsSmallOuterProduct, LeaveMatrixUnits},
    {"mm_as_dot", {"mm"}, IsCpuDot, LeaveMatrixUnits},
    {"bmm_as_multiply", {"bmm"}, HasOneTerm, LeaveMatrixUnits},
    {"bmm_as_reduction", {"bmm"}, IsVectorOrDot, LeaveMatrixUnits},
    {"addmm_as_multiply", {"addmm"}, IsOuterSum, LeaveMatrixUnits},
    {"addmm_as_reduction", {"addmm"}, IsSmallCpuRow, LeaveMatrixUnits},
    {"conv1d_as_conv2d", {"conv", "conv1d", "convolution"}, HasOneAxisToWiden, AddTrailingAxis},
    {"conv_bias_as_sum", {"conv_backward", "convolution_backward"}, WantsBiasOnGpu, SplitOffBias},
    {"packed_weights", {"quantized_linear_fp16", "quantized_linear_int8"}, Always, PackWeights},
    {"softmax_split", {"softmax_backward", "softmax_backward_data"}, Always, SplitSoftmaxGradient},
    {"max_pool_offsets",
     {"max_pool2d_with_indices", "max_pool3d_with_indices"},
     HasSmallWindow,
     KeepOffsets},
    {"cat_as_copy", {"cat"}, HasOneInput, ReadOnce},
    {"cat_as_expand", {"cat"}, RepeatsOneInput, ReadOnce},
    {"cat_without_empty", {"cat"}, HasEmptyInput, KeepLaunches},
};

}  // namespace

std::string_view Rewrite(const Site& site, Launches& launches) {
  if (site.compiler.no_rewrites()) return {};
  for (const Rule& rule : kRules) {
    if (std::ranges::count(rule.operators, site.op) == 0 || !rule.matches(site)) continue;
    rule.apply(site, launches);
    return rule.name;
  }
  return {};
}

}  // namespace tilesmith::cost
