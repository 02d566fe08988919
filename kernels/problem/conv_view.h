// A convolution with its defaults spelled out.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/problem/tensor.h"
#include "proto/problem.pb.h"

namespace tilesmith {

inline constexpr int kConvAxes = 3;

// Along an axis, tap t of y's element i meets x's element i * stride - padding + t * dilation.
struct ConvAxis {
  int64_t x_extent = 1;
  int64_t y_extent = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// A packed tensor. Its axes are the batch (for w, y's channels), the channels (for w, those of one
// group of x), and then the convolution's.
struct ConvTensor {
  // The elements of one channel.
  int64_t Points() const { return extents[2] * extents[3] * extents[4]; }
  int64_t Elements() const { return extents[0] * strides[0]; }

  // The operand's name.
  std::string_view name;
  std::array<int64_t, 2 + kConvAxes> extents{};
  // In elements. They stop at the largest int64 instead of overflowing.
  std::array<int64_t, 2 + kConvAxes> strides{};
};

// Any convolution, as a pass of the plain cross-correlation y = x * w over three axes. A transposed
// convolution's input is y and its output is x, so its forward pass is x's gradient.
struct ConvView {
  // The fields have been checked, and each list is empty or has a value for every axis.
  explicit ConvView(const v1::Convolution& conv);

  // The two inputs, then the output.
  std::array<const ConvTensor*, 3> InLaunchOrder() const;
  std::vector<Tensor> Operands() const;
  // It stops at the largest int64.
  int64_t Flops() const;

  // FORWARD writes y, INPUT_GRADIENT writes x, and WEIGHT_GRADIENT writes w.
  v1::Convolution::Pass pass;
  v1::DataType dtype;
  bool transposed;
  bool channels_last;
  int64_t groups;
  // The problem's own axes are the last `rank` of `axes`.
  int rank;
  std::array<ConvAxis, kConvAxes> axes;
  ConvTensor x;
  ConvTensor w;
  ConvTensor y;
};

}  // namespace tilesmith
