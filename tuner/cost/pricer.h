// Puts a time on launches: a stored result's, or else a family's prediction, or else a roofline's.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/problem/problem.h"
#include "proto/estimate.pb.h"
#include "tuner/cost/figures.h"
#include "tuner/cost/prediction_cache.h"
#include "tuner/cost/work.h"

namespace tilesmith {

// The most problems that one graph may need predicted, at a few milliseconds each.
inline constexpr size_t kMaxGraphPredictions = 10'000;

struct PricingTerms {
  v1::Target target;
  // The target is the caller's own, so no model was fitted on it, whatever its name.
  bool described = false;
  // Known ones. Empty: all.
  std::vector<std::string> families;
  // Optional.
  std::function<std::optional<v1::Answer>(const ProblemKey&)> find_stored;
  // Optional. Asked before each prediction.
  std::function<bool()> is_cancelled;
};

// INVALID_ARGUMENT names the field of a caller's target that the model cannot work with.
absl::Status CheckDescribedTarget(const v1::Target& target);

// Serves one request, on one thread. `cache` must outlive it.
class Pricer {
 public:
  Pricer(PricingTerms terms, PredictionCache& cache);

  const v1::Target& target() const { return terms_.target; }

  // Fails as Canonicalize does, or with OUT_OF_RANGE or CANCELLED.
  absl::StatusOr<v1::Estimate> EstimateProblem(const v1::Problem& problem);

  // Always quick: a problem that needs a prediction gets a roofline for now, and is left pending.
  // RESOURCE_EXHAUSTED if too many are.
  absl::StatusOr<cost::Figures> Price(const cost::Work& work);
  bool has_pending() const { return !pending_.empty(); }
  // Fails with CANCELLED.
  absl::Status PredictPending();
  void DropPending() { pending_.clear(); }

 private:
  // A problem's stored or predicted answer. It has no config if no family has a kernel.
  using Known = PredictionCache::Entry;

  std::string CacheKey(const ProblemKey& key) const;
  // Null if it needs a prediction.
  Known Recall(const ProblemKey& key);
  absl::StatusOr<Known> PredictNow(const ProblemKey& key, const v1::Problem& problem);
  absl::StatusOr<v1::Estimate> EstimatePart(const v1::Problem& problem);
  cost::Figures FiguresOf(const cost::Work& work, const v1::Problem* problem,
                          const v1::Answer* answer) const;

  const PricingTerms terms_;
  PredictionCache& cache_;
  // What predictions depend on beside their problem.
  std::string context_;
  absl::flat_hash_map<ProblemKey, Known> known_;
  absl::flat_hash_map<ProblemKey, v1::Problem> pending_;
};

namespace cost {

// Of a canonical problem, at its timed size.
Work WorkOf(const v1::Problem& problem);

}  // namespace cost
}  // namespace tilesmith
