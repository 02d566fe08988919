// The reference for convolutions. The device sums the terms of each sampled output.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/problem/conv_view.h"
#include "tuner/measure/reference.h"

namespace tilesmith {
namespace {

using v1::Convolution;
using Coordinates = std::array<int64_t, 2 + kConvAxes>;

// The terms of a sum are dealt out to runs of about this many, which are added up in parallel.
constexpr int64_t kTermsPerRun = 128;

// Winograd and Fourier transforms mix neighbouring outputs, so their fp32 errors go with the
// largest sum. This is still an eighth of what TF32 loses.
constexpr double kTransformBound = 0x1p-15;

Coordinates CoordinatesOf(const ConvView& view, const ConvTensor& tensor, const Position& at) {
  const int64_t point = view.channels_last ? at.row : at.column;
  return {at.batch, view.channels_last ? at.column : at.row,
          point / tensor.extents[4] / tensor.extents[3],
          point / tensor.extents[4] % tensor.extents[3], point % tensor.extents[4]};
}

// The sums of a pass, in the terms of the Correlate kernel: each runs over one tensor's window, and
// over all of the other's points.
class Sums {
 public:
  explicit Sums(const ConvView& view)
      : view_(view),
        windowed_(view.pass == Convolution::INPUT_GRADIENT ? view.y : view.x),
        whole_(view.pass == Convolution::WEIGHT_GRADIENT ? view.y : view.w),
        filters_(view.y.extents[1] / view.groups) {}

  const ConvTensor& windowed() const { return windowed_; }
  const ConvTensor& whole() const { return whole_; }
  int64_t Terms() const { return OuterTerms() * whole_.Points(); }

  // Four of the kernel's CorrelationAxis.
  std::vector<int64_t> Axes() const {
    std::vector<int64_t> words = {
        OuterTerms(),
        1,
        1,
        OuterTerms(),
        windowed_.strides[view_.pass == Convolution::WEIGHT_GRADIENT ? 0 : 1],
        whole_.strides[view_.pass == Convolution::FORWARD ? 1 : 0]};
    const bool backwards = view_.pass == Convolution::INPUT_GRADIENT;
    for (int i = 0; i < kConvAxes; ++i) {
      const ConvAxis& axis = view_.axes[i];
      const int64_t step = view_.pass == Convolution::WEIGHT_GRADIENT ? axis.stride : axis.dilation;
      words.insert(words.end(),
                   {whole_.extents[2 + i], backwards ? -step : step, backwards ? axis.stride : 1,
                    windowed_.extents[2 + i], windowed_.strides[2 + i], whole_.strides[2 + i]});
    }
    return words;
  }

  // Appends the kernel's CorrelationStart for the output at these coordinates.
  void AppendStart(const Coordinates& at, std::vector<int64_t>& words) const {
    const int64_t channels = view_.w.extents[1];
    const auto add = [&](const ConvTensor& tensor, int64_t outer, int64_t channel) {
      words.push_back(outer * tensor.strides[0] + channel * tensor.strides[1]);
    };
    if (view_.pass == Convolution::FORWARD) {
      add(view_.x, at[0], at[1] / filters_ * channels);
      add(view_.w, at[1], 0);
    } else if (view_.pass == Convolution::INPUT_GRADIENT) {
      add(view_.y, at[0], at[1] / channels * filters_);
      add(view_.w, at[1] / channels * filters_, at[1] % channels);
    } else {
      add(view_.x, 0, at[0] / filters_ * channels + at[1]);
      add(view_.y, 0, at[0]);
    }
    words.push_back(0);
    for (int i = 0; i < kConvAxes; ++i) {
      const ConvAxis& axis = view_.axes[i];
      const int64_t step = view_.pass == Convolution::FORWARD ? axis.stride : axis.dilation;
      words.push_back(view_.pass == Convolution::INPUT_GRADIENT ? at[2 + i] + axis.padding
                                                                : at[2 + i] * step - axis.padding);
    }
  }

 private:
  // A group's channels of x or of y, or the batch.
  int64_t OuterTerms() const {
    if (view_.pass == Convolution::FORWARD) return view_.w.extents[1];
    return view_.pass == Convolution::INPUT_GRADIENT ? filters_ : view_.x.extents[0];
  }

  const ConvView& view_;
  const ConvTensor& windowed_;
  const ConvTensor& whole_;
  // In one group.
  int64_t filters_;
};

}  // namespace

absl::StatusOr<std::vector<Expectation>> ConvReference(Harness& harness, const v1::Problem& problem,
                                                       const ReferenceInputs& inputs) {
  const ConvView view(problem.conv());
  const Sums sums(view);
  const Tensor output = view.Operands().back();
  const std::vector<Position> positions =
      SamplePositions(output, sums.Terms(), harness.device().description().target().backend());
  const int64_t count = std::ssize(positions);
  std::vector<int64_t> words;
  for (const Position& at : positions) {
    sums.AppendStart(CoordinatesOf(view, *view.InLaunchOrder().back(), at), words);
  }
  ASSIGN_OR_RETURN(const DeviceMemory starts, harness.Upload(words));
  ASSIGN_OR_RETURN(const DeviceMemory axes, harness.Upload(sums.Axes()));
  ASSIGN_OR_RETURN(const DeviceMemory totals, harness.device().Allocate(16 * count));
  RETURN_IF_ERROR(harness.device().Fill(totals.get(), 0, 16 * count));
  RETURN_IF_ERROR(
      harness.Run("Correlate", count * CeilDiv(sums.Terms(), kTermsPerRun),
                  {inputs.operands.at(sums.windowed().name), inputs.operands.at(sums.whole().name),
                   axes.get(), starts.get(), totals.get(), totals.get() + 8 * count, count,
                   sums.Terms(), int32_t{view.dtype}}));
  ASSIGN_OR_RETURN(const std::vector<double> values,
                   harness.Download<double>(totals.get(), 2 * count));

  const double summation = SummationBound(problem, sums.Terms());
  const double largest = std::sqrt(*std::max_element(values.begin() + count, values.end()));
  const double transform = view.dtype == v1::FP32 ? kTransformBound * largest : 0;
  std::vector<Expectation> expectations(count);
  for (int64_t i = 0; i < count; ++i) {
    const Position& at = positions[i];
    expectations[i] = {
        at.batch * output.batch_stride.typical() + at.row * output.row_stride.typical() + at.column,
        values[i],
        RoundingBound(view.dtype, values[i]) + summation * std::sqrt(values[count + i]) +
            transform};
  }
  return expectations;
}

}  // namespace tilesmith
