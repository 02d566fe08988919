#include "kernels/attention/cudnn/family.h"

#include <utility>

#include "absl/base/no_destructor.h"
#include "kernels/family/cudnn_settings.h"
#include "kernels/problem/attention_view.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

bool Takes(const v1::Problem& problem) {
  if (!problem.has_attention()) return false;
  const v1::Attention& attention = problem.attention();
  return attention.pass() == v1::Attention::FORWARD && attention.seq_kv() > 0 &&
         !attention.causal() && attention.document() == 0 && !attention.has_packed() &&
         !AttentionView(problem).has_key_lengths && !attention.has_block_mask() &&
         !attention.has_bias() && !attention.alibi() && !attention.softcap();
}

v1::CudnnAttentionCall CallFor(const v1::Problem& problem, const PlanBuilder& plan) {
  v1::CudnnAttentionCall call;
  call.set_dtype(problem.attention().dtype());
  std::vector operands = {call.mutable_q(), call.mutable_k(), call.mutable_v(), call.mutable_o()};
  if (problem.attention().log_sum_exp()) operands.push_back(call.mutable_lse());
  auto operand = operands.begin();
  for (const Tensor& tensor : OperandsOf(problem)) {
    *(*operand)->mutable_address() = plan.Operand(tensor.name);
    for (const auto& [extent, stride] : {std::pair{tensor.batch, tensor.batch_stride},
                                         {tensor.heads, tensor.head_stride},
                                         {tensor.rows, tensor.row_stride},
                                         {tensor.columns, 1}}) {
      (*operand)->add_extents(extent.typical());
      (*operand)->add_strides(stride.typical());
    }
    ++operand;
  }
  return call;
}

class CudnnAttention final : public Family {
 public:
  std::string_view name() const override { return "cudnn_attention"; }
  std::string_view library() const override { return "cudnn"; }
  bool is_vendor() const override { return true; }
  bool RunsOn(const v1::Target& target) const override { return target.backend() == v1::CUDA; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int /*limit*/) const override {
    if (!Takes(problem)) return {};
    constexpr double kLaunchMicroseconds = 5;
    constexpr double kSlowdown = 1.5;
    return SoleCandidate(kLaunchMicroseconds + kSlowdown * FloorMicroseconds(problem, target));
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    if (!Takes(problem)) {
      return absl::InvalidArgumentError("cudnn_attention takes a forward pass with no mask");
    }
    PlanBuilder plan(problem, target);
    v1::CudnnAttentionCall call = CallFor(problem, plan);
    SetCudnnSettings(config, plan, call);
    *plan.AddLibraryCall().mutable_cudnn_attention() = std::move(call);
    return std::move(plan).Finish(DenseFlops(problem));
  }
};

}  // namespace

const Family& CudnnAttentionFamily() {
  static const absl::NoDestructor<CudnnAttention> family;
  return *family;
}

}  // namespace tilesmith
