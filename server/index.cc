#include "server/index.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace tilesmith {
namespace {

// Each hint costs the search a compilation, so there are few.
constexpr size_t kHintingNeighbours = 3;

float SquaredDistance(absl::Span<const float> from, absl::Span<const float> to) {
  float sum = 0;
  for (size_t axis = 0; axis < std::min(from.size(), to.size()); ++axis) {
    sum += (from[axis] - to[axis]) * (from[axis] - to[axis]);
  }
  return sum;
}

void AddWinners(const Result& result, const Demand& demand, std::vector<const v1::Config*>& hints) {
  if (*result.target != demand.target) return;
  for (const FamilyResult& family : result.families) {
    if (family.winner.has_value() && demand.Admits(*family.family) &&
        !absl::c_linear_search(hints, family.winner->config)) {
      hints.push_back(family.winner->config);
    }
  }
}

}  // namespace

void Index::Put(const ProblemPlace& place, Result result) {
  const absl::MutexLock lock(mutex_);
  std::vector<Result>& results = results_[place.key];
  bool new_to_target = true;
  for (Result& known : results) {
    if (known.target != result.target) continue;
    new_to_target = false;
    if (known.stack != result.stack) continue;
    known = std::move(result);
    return;
  }
  if (new_to_target) {
    neighbours_[{place.kind, *result.target}].push_back({place.key, place.log_sizes});
  }
  results.push_back(std::move(result));
}

std::optional<Result> Index::Get(const Digest& key, const std::string* target,
                                 const v1::Stack* stack) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = results_.find(key);
  if (found == results_.end()) return std::nullopt;
  for (const Result& result : found->second) {
    if (result.target == target && result.stack == stack) return result;
  }
  return std::nullopt;
}

std::optional<v1::Answer> Index::Find(const Digest& key, const Demand& demand,
                                      absl::Span<const v1::Stack* const> live_stacks) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = results_.find(key);
  if (found == results_.end()) return std::nullopt;
  const std::optional<Choice> choice = Choose(found->second, demand);
  if (!choice.has_value()) return std::nullopt;
  return AnswerOf(*choice, demand, live_stacks);
}

std::vector<const v1::Config*> Index::Hints(const ProblemPlace& place, const Demand& demand) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = neighbours_.find(std::pair(place.kind, demand.target));
  if (found == neighbours_.end()) return {};

  std::vector<std::pair<float, const Neighbour*>> nearest;
  for (const Neighbour& neighbour : found->second) {
    const std::pair entry(SquaredDistance(place.log_sizes, neighbour.log_sizes), &neighbour);
    if (nearest.size() == kHintingNeighbours) {
      if (entry >= nearest.back()) continue;
      nearest.pop_back();
    }
    nearest.insert(std::ranges::upper_bound(nearest, entry), entry);
  }
  std::vector<const v1::Config*> hints;
  for (const auto& [distance, neighbour] : nearest) {
    for (const Result& result : results_.at(neighbour->key)) AddWinners(result, demand, hints);
  }
  return hints;
}

}  // namespace tilesmith
