#include "kernels/attention/forward/family.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/functional/function_ref.h"
#include "absl/hash/hash.h"
#include "kernels/attention/forward/tiling.h"
#include "kernels/family/parameters.h"
#include "kernels/family/source_text.h"
#include "kernels/problem/targets.h"
#include "proto/status.h"

namespace tilesmith {
namespace attention::forward {
namespace {

constexpr Parameter<Choice> kParameters[] = {
    {"consumers", &Choice::consumers, 3},
    {"keys", &Choice::keys, 256},
    {"heads", &Choice::heads, 24},
    {"cluster", &Choice::cluster, 2},
    {"stages", &Choice::stages, kMostStages},
    {"query_stages", &Choice::query_stages, 2},
    {"ping_pong", &Choice::ping_pong, 1},
    {"band_mib", &Choice::band_mib, 1024},
};

// A config that is expected to be this much slower than the best is not offered.
constexpr double kHopelessRatio = 1.35;

// A tensor map cannot be empty.
bool Takes(const v1::Problem& problem) {
  return problem.has_attention() && problem.attention().pass() == v1::Attention::FORWARD &&
         AttentionView(problem).k.tokens.typical() > 0 &&
         AttentionView(problem).seq_kv.typical() > 0;
}

// Calls `visit` with the choices of how to run one shape of tile.
void ForEachRing(const AttentionView& view, const v1::Target& target, Choice choice,
                 absl::FunctionRef<void(const Tiling&)> visit) {
  const bool is_uneven =
      view.attention.causal() != v1::Attention::NOT_CAUSAL || view.attention.has_packed();
  for (choice.query_stages = 2; choice.query_stages > 0; --choice.query_stages) {
    choice.stages = 2;
    const std::optional<Tiling> least = Tiling::Of(view, target, choice);
    if (!least) continue;
    // Further stages are not worth the output's staging.
    for (choice.stages = kMostStages; choice.stages > 2; --choice.stages) {
      const std::optional<Tiling> deeper = Tiling::Of(view, target, choice);
      if (deeper && deeper->shape.staging == least->shape.staging) break;
    }
    for (choice.ping_pong = 0; choice.ping_pong < std::min(choice.consumers, 2);
         ++choice.ping_pong) {
      int64_t last_band = 0;
      for (const int band_mib : {12, 24}) {
        choice.band_mib = is_uneven ? band_mib : 0;
        const Tiling tiling = *Tiling::Of(view, target, choice);
        if (tiling.band != std::exchange(last_band, tiling.band)) visit(tiling);
      }
    }
    if (choice.stages > 2) return;
  }
}

void ForEachTiling(const AttentionView& view, const v1::Target& target,
                   absl::FunctionRef<void(const Tiling&)> visit) {
  const int64_t most_keys = RoundUp(Extent(view).seq_kv.typical(), 64);
  Choice choice;
  for (choice.consumers = 1; choice.consumers <= 3; ++choice.consumers) {
    for (choice.cluster = 1; choice.cluster <= 2; ++choice.cluster) {
      // More heads mean fewer tokens, which fit a mask and a ragged end more closely.
      const int strips = 4 * choice.consumers * choice.cluster;
      for (choice.heads = strips; strips % choice.heads + view.group() % choice.heads != 0;) {
        --choice.heads;
      }
      if (view.attention.block_mask().per_head()) choice.heads = 1;
      for (choice.keys = 32; choice.keys <= std::min<int64_t>(most_keys, 256); choice.keys += 16) {
        ForEachRing(view, target, choice, visit);
      }
    }
  }
}

Program ProgramFor(const AttentionView& view, const Shape& shape) {
  const v1::DataType type = view.attention.dtype();
  const Wgmma keys = {.name = "MultiplyKeys", .width = shape.keys, .a_type = type};
  const Wgmma values = {.name = "MultiplyValues",
                        .width = shape.value_dim,
                        .a_type = type,
                        .a_in_registers = true,
                        .b_k_major = false};
  return {.source = absl::StrCat(Definitions(view),
                                 "#include \"kernels/attention/forward/shape.h\"\n"
                                 "using namespace tilesmith::attention::forward;\n"
                                 "constexpr Shape kShape = ",
                                 Initializer(shape), ";\n", keys.Source(), values.Source(),
                                 "#include \"kernels/attention/forward/kernel.cu\"\n")};
}

Recipe PlanFor(const v1::Problem& problem, const v1::Target& target, const Tiling& tiling) {
  const AttentionView view(problem);
  const Shape& shape = tiling.shape;
  PlanBuilder plan(problem, target);
  KernelBuilder kernel = plan.AddKernel(ProgramFor(view, shape), "Attention",
                                        tiling.units * shape.cluster, shape.Threads());
  kernel.launch().set_cluster(shape.cluster > 1 ? shape.cluster : 0);
  kernel.launch().set_shared_memory_bytes(shape.SharedBytes());
  kernel.launch().set_dependent_launch(true);
  const v1::TensorMap queries = HeadsMap(plan.Operand("q"), view.q, 16);
  kernel.Map(queries);
  kernel.Map(HeadsMap(plan.Operand("k"), view.k, shape.keys / shape.pieces));
  kernel.Map(HeadsMap(plan.Operand("v"), view.v, shape.keys / shape.pieces));
  kernel.Map(HeadsMap(plan.Operand("o"), view.o, 16));
  // A kernel that does not copy the bias never reads its map.
  kernel.Map(shape.copies_bias != 0 ? HeadsMap(plan.Operand("bias"), *view.bias, 16) : queries);
  AppendArguments(kernel, plan, view);
  kernel.Pointer(plan.Counters()).Int32(tiling.columns * tiling.rows);
  kernel.Int32(tiling.columns).Int32(tiling.rows).Int32(tiling.band);
  kernel.Int32(tiling.choice.heads).Int32(tiling.tokens).Int32(tiling.head_tiles).Int32(0);
  return std::move(plan).Finish(ExecutedFlops(view, tiling));
}

class HopperAttention final : public Family {
 public:
  std::string_view name() const override { return "hopper_attention"; }
  std::string_view library() const override { return "nvrtc"; }
  bool RunsOn(const v1::Target& target) const override { return ComputeCapability(target) == 90; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int limit) const override {
    if (!Takes(problem)) return {};
    const AttentionView view(problem);
    const double floor_us = 3 + FloorMicroseconds(problem, target);
    std::vector<std::pair<double, Tiling>> ranked;
    ForEachTiling(view, target, [&](const Tiling& tiling) {
      const double us = PredictMicroseconds(view, target, tiling);
      ranked.emplace_back(std::max(us, floor_us + us / 10), tiling);
    });
    std::ranges::stable_sort(ranked, {}, &std::pair<double, Tiling>::first);
    std::vector<Candidate> candidates;
    for (const auto& [us, tiling] : ranked) {
      if (std::ssize(candidates) == limit || us > kHopelessRatio * ranked.front().first) break;
      const Shape& shape = tiling.shape;
      candidates.push_back({ToConfig(name(), kParameters, tiling.choice), us,
                            absl::HashOf(Initializer(shape)),
                            absl::HashOf(shape.consumers, shape.cluster, shape.ping_pong)});
    }
    return candidates;
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    ASSIGN_OR_RETURN(const Choice choice, FromConfig(kParameters, config));
    if (Takes(problem)) {
      const std::optional<Tiling> tiling = Tiling::Of(AttentionView(problem), target, choice);
      if (tiling) return PlanFor(problem, target, *tiling);
    }
    return absl::InvalidArgumentError("the config is not legal for this attention and target");
  }
};

}  // namespace
}  // namespace attention::forward

const Family& HopperAttentionFamily() {
  static const absl::NoDestructor<attention::forward::HopperAttention> family;
  return *family;
}

}  // namespace tilesmith
