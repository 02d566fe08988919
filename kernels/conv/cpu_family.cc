// Plans for the kernels of direct.cc.
#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "kernels/conv/direct_kernel.h"
#include "kernels/conv/families.h"
#include "kernels/family/plan_builder.h"
#include "kernels/problem/conv_view.h"

namespace tilesmith {
namespace {

class CpuConv final : public Family {
 public:
  std::string_view name() const override { return "cpu_conv"; }
  bool RunsOn(const v1::Target& target) const override { return target.backend() == v1::CPU; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int /*limit*/) const override {
    if (!problem.has_conv()) return {};
    constexpr double kStartMicroseconds = 90;
    constexpr double kSlowdown = 20;
    return SoleCandidate(kStartMicroseconds + kSlowdown * FloorMicroseconds(problem, target));
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    if (!problem.has_conv() || !config.parameters().empty()) {
      return absl::InvalidArgumentError("cpu_conv takes a convolution and no parameters");
    }
    const ConvView view(problem.conv());
    PlanBuilder plan(problem, target);
    const auto planes = [](const ConvTensor& tensor) {
      return tensor.extents[0] * tensor.extents[1];
    };
    const auto blocks = [&](const ConvTensor& tensor) {
      return std::min<int64_t>(planes(tensor), target.units());
    };
    const auto add_kernel = [&](std::string_view entry, const ConvTensor& tensor) {
      KernelBuilder kernel = plan.AddKernel({.source = "", .prebuilt = CpuConvKernel()[0].second},
                                            entry, blocks(tensor), 1);
      kernel.Pointer(plan.Operand(tensor.name)).Int64(planes(tensor)).Int64(tensor.extents[1]);
      return kernel.Int64(tensor.Points()).Int32(view.dtype).Int32(view.channels_last ? 1 : 0);
    };

    const ConvTensor& output = *view.InLaunchOrder().back();
    std::vector<v1::Address> buffers;
    for (const ConvTensor* tensor : {&view.x, &view.w, &view.y}) {
      const int64_t count = tensor == &output ? blocks(output) : planes(*tensor);
      buffers.push_back(plan.Scratch(count * tensor->Points() * ElementBytes(v1::FP32)));
      if (tensor != &output) add_kernel("Widen", *tensor).Pointer(buffers.back());
    }
    KernelBuilder kernel = add_kernel("Convolve", output);
    for (const v1::Address& buffer : buffers) kernel.Pointer(buffer);
    for (const ConvAxis& axis : view.axes) {
      kernel.Int64(axis.x_extent).Int64(axis.y_extent).Int64(axis.kernel);
      kernel.Int64(axis.stride).Int64(axis.padding).Int64(axis.dilation);
    }
    kernel.Int64(view.x.extents[0]).Int64(view.groups);
    kernel.Int64(view.w.extents[1]).Int64(view.y.extents[1] / view.groups).Int32(view.pass);
    return std::move(plan).Finish(view.Flops());
  }
};

}  // namespace

const Family& CpuConvFamily() {
  static const absl::NoDestructor<CpuConv> family;
  return *family;
}

}  // namespace tilesmith
