// Plans that call cuDNN.
#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "kernels/conv/families.h"
#include "kernels/family/cudnn_settings.h"
#include "kernels/problem/conv_view.h"

namespace tilesmith {
namespace {

v1::CudnnCall CallFor(const v1::Problem& problem, const PlanBuilder& plan) {
  const ConvView view(problem.conv());
  // cuDNN takes two axes or three.
  const int first_axis = kConvAxes - std::max(view.rank, 2);
  v1::CudnnCall call;
  call.set_pass(view.pass);
  call.set_dtype(view.dtype);
  *call.mutable_numerics() = problem.numerics();
  for (const auto& [tensor, operand] : {std::pair{&view.x, call.mutable_x()},
                                        {&view.w, call.mutable_w()},
                                        {&view.y, call.mutable_y()}}) {
    *operand->mutable_address() = plan.Operand(tensor->name);
    for (int i = 0; i < 2 + kConvAxes; ++i) {
      if (i >= 2 && i < 2 + first_axis) continue;
      operand->add_extents(tensor->extents[i]);
      operand->add_strides(tensor->strides[i]);
    }
  }
  for (int i = first_axis; i < kConvAxes; ++i) {
    call.add_stride(view.axes[i].stride);
    call.add_padding(view.axes[i].padding);
    call.add_dilation(view.axes[i].dilation);
  }
  return call;
}

class Cudnn final : public Family {
 public:
  std::string_view name() const override { return "cudnn"; }
  std::string_view library() const override { return "cudnn"; }
  bool is_vendor() const override { return true; }
  bool RunsOn(const v1::Target& target) const override { return target.backend() == v1::CUDA; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int /*limit*/) const override {
    if (!problem.has_conv()) return {};
    constexpr double kLaunchMicroseconds = 5;
    // The tensor cores' kernels read channels last, so other tensors are transposed on the way.
    double slowdown = problem.conv().channels_last() ? 1.7 : 3;
    if (problem.conv().dtype() == v1::FP32 && !problem.numerics().allow_tf32()) slowdown = 10;
    return SoleCandidate(kLaunchMicroseconds + slowdown * FloorMicroseconds(problem, target));
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    if (!problem.has_conv()) return absl::InvalidArgumentError("cuDNN takes a convolution");
    PlanBuilder plan(problem, target);
    v1::CudnnCall call = CallFor(problem, plan);
    SetCudnnSettings(config, plan, call);
    *plan.AddLibraryCall().mutable_cudnn() = std::move(call);
    return std::move(plan).Finish(ConvView(problem.conv()).Flops());
  }
};

}  // namespace

const Family& CudnnFamily() {
  static const absl::NoDestructor<Cudnn> family;
  return *family;
}

}  // namespace tilesmith
