#include "kernels/problem/conv_view.h"

#include <utility>

namespace tilesmith {
namespace {

using v1::Convolution;

ConvAxis AxisOf(const Convolution& conv, int index) {
  const auto value = [index](const auto& list, int64_t absent) {
    return list.empty() ? absent : list[index];
  };
  ConvAxis axis = {.kernel = conv.kernel(index),
                   .stride = value(conv.stride(), 1),
                   .padding = value(conv.padding(), 0),
                   .dilation = value(conv.dilation(), 1)};
  // By how much x is longer than the stretch over which the window moves.
  const int64_t margin = axis.dilation * (axis.kernel - 1) + 1 - 2 * axis.padding;
  if (conv.transposed()) {
    axis.y_extent = conv.extent(index);
    axis.x_extent = (axis.y_extent - 1) * axis.stride + margin + value(conv.output_padding(), 0);
  } else {
    axis.x_extent = conv.extent(index);
    axis.y_extent = axis.x_extent < margin ? 0 : (axis.x_extent - margin) / axis.stride + 1;
  }
  return axis;
}

ConvTensor Lay(const ConvView& view, std::string_view name, int64_t outer, int64_t channels,
               int64_t ConvAxis::* extent) {
  ConvTensor tensor = {.name = name, .extents = {outer, channels}};
  for (int i = 0; i < kConvAxes; ++i) tensor.extents[2 + i] = view.axes[i].*extent;
  Expr stride = 1;
  for (const int axis :
       view.channels_last ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0}) {
    tensor.strides[axis] = stride.typical();
    stride = stride * Max(tensor.extents[axis], 1);
  }
  return tensor;
}

}  // namespace

ConvView::ConvView(const Convolution& conv)
    : pass(conv.pass()),
      dtype(conv.dtype()),
      transposed(conv.transposed()),
      channels_last(conv.channels_last()),
      groups(conv.has_groups() ? conv.groups() : 1),
      rank(conv.extent_size()) {
  for (int i = 0; i < rank; ++i) axes[kConvAxes - rank + i] = AxisOf(conv, i);
  std::pair x_side = {pass == Convolution::INPUT_GRADIENT ? "input_gradient" : "input",
                      conv.in_channels()};
  std::pair y_side = {pass == Convolution::FORWARD ? "output" : "output_gradient",
                      conv.out_channels()};
  if (transposed) std::swap(x_side, y_side);
  x = Lay(*this, x_side.first, conv.batch(), x_side.second, &ConvAxis::x_extent);
  y = Lay(*this, y_side.first, conv.batch(), y_side.second, &ConvAxis::y_extent);
  w = Lay(*this, pass == Convolution::WEIGHT_GRADIENT ? "weight_gradient" : "weight", y_side.second,
          x_side.second / groups, &ConvAxis::kernel);
  if (transposed && pass != Convolution::WEIGHT_GRADIENT) {
    pass = pass == Convolution::FORWARD ? Convolution::INPUT_GRADIENT : Convolution::FORWARD;
  }
}

std::array<const ConvTensor*, 3> ConvView::InLaunchOrder() const {
  if (pass == Convolution::FORWARD) return {&x, &w, &y};
  if (pass == Convolution::INPUT_GRADIENT) return {&y, &w, &x};
  if (transposed) return {&x, &y, &w};
  return {&y, &x, &w};
}

std::vector<Tensor> ConvView::Operands() const {
  std::vector<Tensor> operands;
  for (const ConvTensor* tensor : InLaunchOrder()) {
    int64_t rows = tensor->extents[1];
    int64_t columns = tensor->Points();
    if (channels_last) std::swap(rows, columns);
    operands.push_back(Tensor::Packed(tensor->name, Tensor::Role::kInput, dtype, tensor->extents[0],
                                      rows, columns));
  }
  operands.back().role = Tensor::Role::kOutput;
  return operands;
}

int64_t ConvView::Flops() const {
  return (Expr(2) * y.extents[0] * y.strides[0] * w.strides[0]).typical();
}

}  // namespace tilesmith
