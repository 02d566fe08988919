// The CPU's convolution. The inputs are first widened to fp32 planes, one for each channel. A block
// then sums whole planes of the output in a buffer of its own, so the order of sums is fixed.
#include "kernels/device/elements.h"

namespace tilesmith::device {

// A packed tensor of [planes / channels][channels][points], or with the last two swapped.
struct Planes {
  i64 Offset(i64 plane, i64 point) const {
    if (channels_last == 0) return plane * points + point;
    return (plane / channels * points + point) * channels + plane % channels;
  }

  void* data;
  i64 planes;
  i64 channels;
  i64 points;
  Type type;
  int channels_last;
};

struct WidenArguments {
  Planes source;
  float* destination;
};

extern "C" void Widen(const WidenArguments* arguments, i64 block, i64 blocks) {
  const Planes& source = arguments->source;
  for (i64 plane = block; plane < source.planes; plane += blocks) {
    for (i64 point = 0; point < source.points; ++point) {
      arguments->destination[plane * source.points + point] =
          LoadElement(source.type, source.data, source.Offset(plane, point));
    }
  }
}

// The numbers are those of v1::Convolution::Pass.
enum Pass : int { kForward, kInputGradient, kWeightGradient };

// A ConvAxis.
struct Axis {
  i64 x_extent;
  i64 y_extent;
  i64 kernel;
  i64 stride;
  i64 padding;
  i64 dilation;
};

struct ConvolveArguments {
  Planes output;
  // The widened inputs. In the output's place: a plane of sums for each block.
  float* x;
  float* w;
  float* y;
  Axis axes[3];
  i64 batch;
  i64 groups;
  // Of one group.
  i64 x_channels;
  i64 y_channels;
  Pass pass;
};

namespace {

// Along one axis, a tap joins y's element i, from `begin` up to `end`, to x's i * stride + shift.
struct Reach {
  Reach(const Axis& axis, i64 tap)
      : shift(tap * axis.dilation - axis.padding),
        begin(shift < 0 ? (axis.stride - 1 - shift) / axis.stride : 0),
        end(Least(axis.y_extent, (axis.x_extent - shift + axis.stride - 1) / axis.stride)) {}

  i64 shift;
  i64 begin;
  i64 end;
};

// Adds to the pass's output what one plane of each tensor contributes.
void Accumulate(const ConvolveArguments& arguments, float* x, float* w, float* y) {
  const auto& [depth, height, width] = arguments.axes;
  const i64 step = width.stride;
  for (i64 tap = 0; tap < depth.kernel * height.kernel * width.kernel; ++tap) {
    const Reach deep(depth, tap / width.kernel / height.kernel);
    const Reach high(height, tap / width.kernel % height.kernel);
    const Reach wide(width, tap % width.kernel);
    const i64 count = wide.end - wide.begin;
    if (count <= 0) continue;
    float weight = w[tap];
    for (i64 d = deep.begin; d < deep.end; ++d) {
      for (i64 h = high.begin; h < high.end; ++h) {
        const i64 x_row =
            (d * depth.stride + deep.shift) * height.x_extent + h * height.stride + high.shift;
        float* const xs = x + (x_row * width.x_extent + wide.begin * step + wide.shift);
        float* const ys = y + ((d * height.y_extent + h) * width.y_extent + wide.begin);
        if (arguments.pass == kForward) {
          for (i64 i = 0; i < count; ++i) ys[i] += xs[i * step] * weight;
        } else if (arguments.pass == kInputGradient) {
          for (i64 i = 0; i < count; ++i) xs[i * step] += ys[i] * weight;
        } else {
          for (i64 i = 0; i < count; ++i) weight += xs[i * step] * ys[i];
        }
      }
    }
    if (arguments.pass == kWeightGradient) w[tap] = weight;
  }
}

void SumPlane(const ConvolveArguments& arguments, i64 plane, float* sums) {
  const auto& [depth, height, width] = arguments.axes;
  const i64 x_channels = arguments.x_channels;
  const i64 y_channels = arguments.y_channels;
  const i64 groups = arguments.groups;
  // A slab is one group's channels of one item of the batch.
  const auto x = [&](i64 slab, i64 c) {
    return arguments.x +
           (slab * x_channels + c) * depth.x_extent * height.x_extent * width.x_extent;
  };
  const auto y = [&](i64 slab, i64 k) {
    return arguments.y +
           (slab * y_channels + k) * depth.y_extent * height.y_extent * width.y_extent;
  };
  const auto w = [&](i64 slab, i64 k, i64 c) {
    return arguments.w + ((slab % groups * y_channels + k) * x_channels + c) * depth.kernel *
                             height.kernel * width.kernel;
  };
  if (arguments.pass == kForward) {
    const i64 slab = plane / y_channels;
    for (i64 c = 0; c < x_channels; ++c) {
      Accumulate(arguments, x(slab, c), w(slab, plane % y_channels, c), sums);
    }
  } else if (arguments.pass == kInputGradient) {
    const i64 slab = plane / x_channels;
    for (i64 k = 0; k < y_channels; ++k) {
      Accumulate(arguments, sums, w(slab, k, plane % x_channels), y(slab, k));
    }
  } else {
    const i64 filter = plane / x_channels;
    for (i64 slab = filter / y_channels; slab < arguments.batch * groups; slab += groups) {
      Accumulate(arguments, x(slab, plane % x_channels), sums, y(slab, filter % y_channels));
    }
  }
}

}  // namespace

extern "C" void Convolve(const ConvolveArguments* arguments, i64 block, i64 blocks) {
  const Planes& output = arguments->output;
  float* const by_pass[] = {arguments->y, arguments->x, arguments->w};
  float* const sums = by_pass[arguments->pass] + block * output.points;
  for (i64 plane = block; plane < output.planes; plane += blocks) {
    for (i64 point = 0; point < output.points; ++point) sums[point] = 0;
    SumPlane(*arguments, plane, sums);
    for (i64 point = 0; point < output.points; ++point) {
      StoreElement(output.type, output.data, output.Offset(plane, point), sums[point]);
    }
  }
}

}  // namespace tilesmith::device
