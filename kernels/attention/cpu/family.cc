#include "kernels/attention/cpu/family.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "absl/base/no_destructor.h"
#include "kernels/attention/arguments.h"
#include "kernels/attention/cpu/kernel.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

class CpuAttention final : public Family {
 public:
  std::string_view name() const override { return "cpu_attention"; }
  bool RunsOn(const v1::Target& target) const override { return target.backend() == v1::CPU; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int /*limit*/) const override {
    if (!problem.has_attention()) return {};
    constexpr double kStartMicroseconds = 30;
    constexpr double kSlowdown = 10;
    return SoleCandidate(kStartMicroseconds + kSlowdown * FloorMicroseconds(problem, target));
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    if (!problem.has_attention() || !config.parameters().empty()) {
      return absl::InvalidArgumentError("cpu_attention takes attention and no parameters");
    }
    const AttentionView view(problem);
    const attention::Extent extent(view);
    PlanBuilder plan(problem, target);
    const int64_t blocks = std::min<int64_t>(extent.sequences * view.heads_kv, target.units());
    const bool backward = view.attention.pass() == v1::Attention::BACKWARD;
    // Each key has its rows of K and V, going backward their gradients too, and a score.
    const Expr floats = extent.seq_kv * ((view.head_dim + view.value_dim) * (backward ? 2 : 1) + 1);
    const v1::Address scratch = plan.Scratch(floats * blocks * ElementBytes(v1::FP32));

    KernelBuilder kernel = plan.AddKernel(
        {.source = "", .prebuilt = CpuAttentionKernel()[0].second}, "Attend", blocks, 1);
    attention::AppendArguments(kernel, plan, view);
    attention::AppendHeads(kernel, plan.Operand("o_gradient"), view.o);
    attention::AppendHeads(kernel, plan.Operand("q_gradient"), view.q);
    attention::AppendHeads(kernel, plan.Operand("k_gradient"), view.k);
    attention::AppendHeads(kernel, plan.Operand("v_gradient"), view.v);
    kernel.Pointer(scratch).Int64(floats);
    using Members = std::array<int, sizeof(attention::Traits) / sizeof(int)>;
    for (const int member : std::bit_cast<Members>(attention::TraitsOf(view))) kernel.Int32(member);
    kernel.Int32(backward ? 1 : 0);
    return std::move(plan).Finish(UsefulFlops(problem));
  }
};

}  // namespace

const Family& CpuAttentionFamily() {
  static const absl::NoDestructor<CpuAttention> family;
  return *family;
}

}  // namespace tilesmith
