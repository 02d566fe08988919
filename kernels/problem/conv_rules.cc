// The checks, canonical form, key and description of a convolution.
#include <algorithm>
#include <array>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/problem/conv_view.h"
#include "kernels/problem/operation.h"
#include "kernels/problem/problem.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

using v1::Convolution;
using Values = google::protobuf::RepeatedField<int64_t>;

constexpr int64_t kMaxElements = int64_t{1} << 58;

// A field with a value for each axis.
struct List {
  std::string_view name;
  const Values& (Convolution::*read)() const;
  Values* (Convolution::*write)();
  int64_t least;
  // It may be left out, and is then `least`.
  bool has_default;
};

// Keys depend on this order.
constexpr std::array<List, 6> kLists = {{
    {"extent", &Convolution::extent, &Convolution::mutable_extent, 1, false},
    {"kernel", &Convolution::kernel, &Convolution::mutable_kernel, 1, false},
    {"stride", &Convolution::stride, &Convolution::mutable_stride, 1, true},
    {"padding", &Convolution::padding, &Convolution::mutable_padding, 0, true},
    {"dilation", &Convolution::dilation, &Convolution::mutable_dilation, 1, true},
    {"output_padding", &Convolution::output_padding, &Convolution::mutable_output_padding, 0, true},
}};

absl::Status CheckKind(const v1::Problem& problem) {
  const Convolution& conv = problem.conv();
  RETURN_IF_ERROR(CheckKnownFields("conv", conv));
  RETURN_IF_ERROR(CheckKnownValue("conv.dtype", conv.dtype(), DataType_IsValid(conv.dtype())));
  RETURN_IF_ERROR(
      CheckKnownValue("conv.pass", conv.pass(), Convolution::Pass_IsValid(conv.pass())));
  if (!Is16Bit(conv.dtype()) && conv.dtype() != v1::FP32) {
    return BadField("conv.dtype", DataTypeName(conv.dtype()),
                    " is no type of a convolution; use fp16, bf16 or fp32");
  }
  if (problem.has_range()) {
    return BadField("range", "a convolution takes no range; ask for each size by itself");
  }
  if (problem.numerics().batch_invariant()) {
    return BadField("numerics.batch_invariant", "no convolution promises that; leave it out");
  }
  return absl::OkStatus();
}

absl::Status CheckCounts(const Convolution& conv) {
  RETURN_IF_ERROR(
      CheckSize("conv.batch", conv.batch(), conv.pass() == Convolution::WEIGHT_GRADIENT ? 1 : 0));
  RETURN_IF_ERROR(CheckSize("conv.in_channels", conv.in_channels(), 1));
  RETURN_IF_ERROR(CheckSize("conv.out_channels", conv.out_channels(), 1));
  if (!conv.has_groups()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckSize("conv.groups", conv.groups(), 1));
  if (conv.in_channels() % conv.groups() != 0 || conv.out_channels() % conv.groups() != 0) {
    return BadField("conv.groups", conv.groups(), " does not divide both ", conv.in_channels(),
                    " and ", conv.out_channels(), " channels; give a common divisor");
  }
  return absl::OkStatus();
}

// Checks each list, and gives it a value for every axis.
absl::Status SpellOutLists(Convolution& conv) {
  const int rank = conv.extent_size();
  if (rank < 1 || rank > kConvAxes) {
    return BadField("conv.extent", "it has ", rank, " axes; give the input's size along 1, 2 or 3");
  }
  for (const List& list : kLists) {
    const std::string field = absl::StrCat("conv.", list.name);
    Values& values = *(conv.*list.write)();
    if (values.empty() && list.has_default) values.Add(list.least);
    if (values.empty()) return BadField(field, "give its size along each axis, or one for all");
    if (values.size() != 1 && values.size() != rank) {
      return BadField(field, "it has ", values.size(), " values, but the extent has ", rank,
                      "; give one for each axis, or one for all");
    }
    for (const int64_t value : values) RETURN_IF_ERROR(CheckSize(field, value, list.least));
    const int64_t first = values[0];
    values.Resize(rank, first);
  }
  return absl::OkStatus();
}

absl::Status CheckAxis(const Convolution& conv, int index, const ConvAxis& axis) {
  const int64_t extra = conv.output_padding(index);
  if (extra > 0 && !conv.transposed()) {
    return BadField("conv.output_padding", "only a transposed convolution has it; leave it out");
  }
  if (extra >= axis.stride) {
    return BadField("conv.output_padding", extra, " is too large; give less than the stride, ",
                    axis.stride);
  }
  if (axis.y_extent < 1) {
    return BadField("conv.kernel", "along axis ", index,
                    " it spans more than the padded input; use a smaller one, or more padding");
  }
  if (axis.x_extent < 1) {
    return BadField("conv.padding", "along axis ", index, " it leaves no output; use less");
  }
  if (std::max(axis.x_extent, axis.y_extent) > kMaxSize) {
    return BadField("conv", "along axis ", index, " the output is longer than ", kMaxSize,
                    "; use smaller sizes");
  }
  return absl::OkStatus();
}

absl::Status CanonicalizeConv(v1::Problem& problem) {
  Convolution& conv = *problem.mutable_conv();
  RETURN_IF_ERROR(CheckKind(problem));
  RETURN_IF_ERROR(CheckCounts(conv));
  RETURN_IF_ERROR(SpellOutLists(conv));
  const ConvView view(conv);
  for (int i = 0; i < view.rank; ++i) {
    RETURN_IF_ERROR(CheckAxis(conv, i, view.axes[kConvAxes - view.rank + i]));
    if (conv.kernel(i) == 1) conv.set_dilation(i, 1);
  }
  for (const ConvTensor* tensor : view.InLaunchOrder()) {
    if ((Max(tensor->extents[0], 1) * tensor->strides[0]).typical() > kMaxElements) {
      return BadField("conv", "the size of its ", tensor->name, " overflows; use smaller sizes");
    }
  }
  if (view.Flops() == std::numeric_limits<int64_t>::max()) {
    return BadField("conv", "the FLOP count of these sizes overflows 64 bits; use smaller ones");
  }

  for (const List& list : kLists) {
    Values& values = *(conv.*list.write)();
    if (list.has_default && std::ranges::count(values, list.least) == view.rank) values.Clear();
  }
  if (conv.groups() == 1) conv.clear_groups();
  if (problem.has_numerics()) {
    if (conv.dtype() != v1::FP32) problem.mutable_numerics()->clear_allow_tf32();
    problem.mutable_numerics()->clear_allow_fast_accumulation();
  }
  return absl::OkStatus();
}

void Encode(const v1::Problem& problem, bool with_sizes, KeyEncoder& encoder) {
  const Convolution& conv = problem.conv();
  if (with_sizes) {
    encoder.Add(16, conv.batch());
    encoder.Add(17, conv.in_channels());
    encoder.Add(18, conv.out_channels());
    encoder.Add(19, conv.groups());
  }
  encoder.Add(20, conv.dtype());
  encoder.Add(21, conv.pass());
  encoder.Add(22, conv.transposed());
  encoder.Add(23, conv.channels_last());
  uint8_t first_tag = 64;
  for (const List& list : kLists) {
    uint8_t tag = first_tag;
    first_tag += 8;
    if (!with_sizes && list.name == "extent") continue;
    for (const int64_t value : (conv.*list.read)()) encoder.Add(tag++, value);
  }
}

std::string DescribeConv(const v1::Problem& problem) {
  const Convolution& conv = problem.conv();
  std::string text =
      absl::StrCat(conv.batch(), "x", conv.in_channels(), "x", conv.out_channels(), "x",
                   absl::StrJoin(conv.extent(), "x"), " ", DataTypeName(conv.dtype()));
  for (const List& list : kLists) {
    const Values& values = (conv.*list.read)();
    if (list.name == "extent" || values.empty()) continue;
    absl::StrAppend(&text, " ", list.name, "=", absl::StrJoin(values, "x"));
  }
  if (conv.has_groups()) absl::StrAppend(&text, " groups=", conv.groups());
  if (conv.transposed()) text += " transposed";
  if (conv.channels_last()) text += " channels_last";
  if (conv.pass() != Convolution::FORWARD) {
    absl::StrAppend(&text, " ", absl::AsciiStrToLower(Convolution::Pass_Name(conv.pass())));
  }
  return text;
}

}  // namespace

const OperationRules kConvRules = {
    .name = "conv",
    .canonicalize = CanonicalizeConv,
    .encode = Encode,
    .sizes = [](const v1::Problem& problem) -> std::vector<int64_t> {
      const ConvView view(problem.conv());
      return {view.y.extents[0] * view.y.Points(), view.y.extents[1], view.w.extents[1],
              view.groups};
    },
    .operands = [](const v1::Problem& problem) { return ConvView(problem.conv()).Operands(); },
    .scalars = [](const v1::Problem&) { return std::vector<std::string>(); },
    .dense_flops = [](const v1::Problem& problem) -> uint64_t {
      return ConvView(problem.conv()).Flops();
    },
    .describe = DescribeConv,
    // A convolution with a range is refused.
    .set_ranged_size = nullptr,
};

}  // namespace tilesmith
