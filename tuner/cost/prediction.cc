#include "tuner/cost/prediction.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/families.h"
#include "kernels/family/plan_builder.h"
#include "kernels/problem/problem.h"
#include "proto/status.h"

namespace tilesmith {

v1::Answer CountWork(const v1::Problem& problem) {
  v1::Answer answer;
  const uint64_t flops = UsefulFlops(problem);
  answer.mutable_flops()->set_dense(DenseFlops(problem));
  answer.mutable_flops()->set_useful(flops);
  answer.mutable_flops()->set_executed(flops);
  answer.set_bytes(LeastBytes(problem));
  return answer;
}

absl::StatusOr<v1::Answer> Predict(const v1::Problem& problem, const v1::Target& target,
                                   absl::Span<const std::string> families) {
  RETURN_IF_ERROR(CheckFamilies(families));
  v1::Answer answer = CountWork(problem);
  answer.set_target(target.name());
  answer.set_source(v1::Answer::PREDICTED);
  if (IsEmpty(problem)) return answer;

  // Our own families have models, and a vendor's only a rough guess.
  std::optional<Candidate> best;
  const auto rank = [](const Candidate& candidate) {
    return std::pair(FindFamily(candidate.config.family())->is_vendor(), candidate.predicted_us);
  };
  for (const Family* family : BuiltInFamilies()) {
    if (!family->RunsOn(target)) continue;
    if (!families.empty() && std::ranges::count(families, family->name()) == 0) continue;
    for (Candidate& candidate : family->Enumerate(problem, target, 1)) {
      if (!best || rank(candidate) < rank(*best)) best = std::move(candidate);
    }
  }
  if (!best) {
    return absl::UnimplementedError(absl::StrCat(
        families.empty() ? "no family" : absl::StrCat("none of ", absl::StrJoin(families, ", ")),
        " has a kernel for ", Describe(problem), " on ", target.name()));
  }
  ASSIGN_OR_RETURN(const Recipe recipe,
                   FindFamily(best->config.family())->Build(problem, target, best->config));
  answer.mutable_flops()->set_executed(recipe.executed_flops);
  *answer.mutable_config() = best->config;
  // A nominal interval: the model ranks configs, and is not calibrated for each target.
  constexpr double kSpread = 1.5;
  answer.mutable_latency()->set_us(best->predicted_us);
  answer.mutable_latency()->set_low_us(best->predicted_us / kSpread);
  answer.mutable_latency()->set_high_us(best->predicted_us * kSpread);
  return answer;
}

absl::Status CheckFamilies(absl::Span<const std::string> families) {
  for (const std::string& name : families) {
    if (FindFamily(name) != nullptr) continue;
    std::vector<std::string_view> known;
    for (const Family* family : BuiltInFamilies()) known.push_back(family->name());
    return absl::InvalidArgumentError(
        absl::StrCat("families: \"", name, "\" is unknown; use ", absl::StrJoin(known, ", ")));
  }
  return absl::OkStatus();
}

v1::Plan EmptyPlan(const v1::Problem& problem, const v1::Target& target) {
  return PlanBuilder(problem, target).Finish(0).plan;
}

}  // namespace tilesmith
