#include "kernels/attention/backward/family.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/hash/hash.h"
#include "kernels/attention/backward/model.h"
#include "kernels/attention/backward/plan.h"
#include "kernels/family/parameters.h"
#include "kernels/family/source_text.h"
#include "kernels/problem/targets.h"
#include "proto/status.h"

namespace tilesmith::attention::backward {
namespace {

constexpr int kMostSplits = 32;
constexpr int kMostBand = 128;
constexpr int kMostRounds = 4;

constexpr Parameter<Choice> kParameters[] = {
    {"pass", &Choice::pass, kDivided},        {"columns", &Choice::columns, 128},
    {"ping_pong", &Choice::ping_pong, 1},     {"query_columns", &Choice::query_columns, 128},
    {"splits", &Choice::splits, kMostSplits}, {"band", &Choice::band, kMostBand},
    {"rounds", &Choice::rounds, kMostRounds}, {"unordered", &Choice::unordered, 1},
};

// Of the configs that run the same binaries, one that is expected to be this much slower than the
// best is not offered.
constexpr double kHopelessRatio = 1.25;

bool Takes(const v1::Problem& problem) {
  return problem.has_attention() && problem.attention().pass() == v1::Attention::BACKWARD;
}

struct Ranked {
  double us;
  Choice choice;
  uint64_t code;
};

// Appends the ways to schedule a choice's kernels.
void AddSchedules(const Task& task, Choice choice, std::vector<Ranked>& ranked) {
  const uint64_t code = absl::HashOf(Initializer(choice));
  const Model model(task, ShapesOf(task, choice));
  const bool may_race = choice.pass == kFused && task.problem.numerics().allow_nondeterminism();
  const int64_t blocks = task.Lines(true) * task.TilesPerLine(true, 128);
  const auto first = std::ssize(ranked);
  for (choice.splits = 1; choice.splits <= kMostSplits; choice.splits *= 2) {
    for (choice.band = 1; choice.band <= kMostBand; choice.band *= 2) {
      // Rounds are offered only where they are expected to help.
      for (choice.unordered = 0; choice.unordered <= (may_race ? 1 : 0); ++choice.unordered) {
        choice.rounds = 1;
        const double us = model.Microseconds(choice);
        ranked.push_back({us, choice, code});
        if (!model.HasShortBlocks()) continue;
        choice.rounds = kMostRounds;
        const double rounds_us = model.Microseconds(choice);
        if (rounds_us < us) ranked.push_back({rounds_us, choice, code});
      }
      if (choice.band >= task.Lines(true) * choice.splits) break;
    }
    if (blocks * choice.splits >= 4 * task.target.units()) break;
  }
  const std::ranges::subrange added(ranked.begin() + first, ranked.end());
  const double bar = kHopelessRatio * std::ranges::min(added, {}, &Ranked::us).us;
  ranked.erase(std::ranges::remove_if(added, [&](auto& entry) { return entry.us > bar; }).begin(),
               ranked.end());
}

class HopperBackward final : public Family {
 public:
  std::string_view name() const override { return "hopper_attention_backward"; }
  std::string_view library() const override { return "nvrtc"; }
  bool RunsOn(const v1::Target& target) const override { return ComputeCapability(target) == 90; }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int limit) const override {
    if (!Takes(problem)) return {};
    const Task task(problem, target);
    if (!task.HasPairs()) {
      return {{.config = ToConfig(name(), kParameters, Choice{}),
               .predicted_us = 2 + FloorMicroseconds(problem, target)}};
    }
    std::vector<Ranked> ranked;
    for (const Choice& choice : KernelChoices(task)) AddSchedules(task, choice, ranked);
    std::ranges::stable_sort(ranked, {}, &Ranked::us);
    std::vector<Candidate> candidates;
    for (const auto& [us, choice, code] : ranked) {
      if (std::ssize(candidates) >= limit) break;
      candidates.push_back({ToConfig(name(), kParameters, choice), us, code,
                            absl::HashOf(choice.pass, choice.columns)});
    }
    return candidates;
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    ASSIGN_OR_RETURN(const Choice choice, FromConfig(kParameters, config));
    if (Takes(problem)) {
      const Task task(problem, target);
      const std::vector<Shape> shapes = ShapesOf(task, choice);
      if (task.HasPairs() ? !shapes.empty() : config.parameters().empty()) {
        return PlanFor(task, choice, shapes);
      }
    }
    return absl::InvalidArgumentError(
        "the backward attention config is not legal for this problem and target");
  }
};

}  // namespace
}  // namespace tilesmith::attention::backward

const tilesmith::Family& tilesmith::HopperAttentionBackwardFamily() {
  static const absl::NoDestructor<attention::backward::HopperBackward> family;
  return *family;
}
