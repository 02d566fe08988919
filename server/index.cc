#include "server/index.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace tilesmith {
namespace {

// Each hint costs the search a compilation, so there are few.
constexpr size_t kHintingNeighbours = 3;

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
  for (const FamilyResult& family : result.families) {
    if (!family.winner.has_value() || encoded_configs_.contains(family.winner->config)) continue;
    v1::Answer answer;
    *answer.mutable_config() = *family.winner->config;
    encoded_configs_[family.winner->config] = answer.SerializeAsString();
  }
  std::vector<Result>& results = results_[place.key];
  bool new_to_target = true;
  for (Result& known : results) {
    if (known.target != result.target) continue;
    new_to_target = false;
    if (known.stack != result.stack) continue;
    known = std::move(result);
    return;
  }
  if (new_to_target) neighbours_[{place.kind, *result.target}].Add(place);
  ++counts_[{result.target, result.stack}];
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

std::optional<Choice> Index::ChooseFor(const Digest& key, const Demand& demand,
                                       absl::Span<const v1::Stack* const> live_stacks) const {
  const auto found = results_.find(key);
  return found != results_.end() ? Choose(found->second, demand, live_stacks) : std::nullopt;
}

std::optional<v1::Answer> Index::Find(const Digest& key, const Demand& demand,
                                      absl::Span<const v1::Stack* const> live_stacks) const {
  const absl::ReaderMutexLock lock(mutex_);
  const std::optional<Choice> choice = ChooseFor(key, demand, live_stacks);
  if (!choice.has_value()) return std::nullopt;
  return AnswerOf(*choice, demand, live_stacks);
}

std::optional<std::string> Index::FindEncoded(const Digest& key, const Demand& demand,
                                              absl::Span<const v1::Stack* const> live_stacks,
                                              v1::Answer& scratch) const {
  const absl::ReaderMutexLock lock(mutex_);
  const std::optional<Choice> choice = ChooseFor(key, demand, live_stacks);
  if (!choice.has_value()) return std::nullopt;
  SetFigures(*choice, demand, live_stacks, scratch);
  // Encoded messages that are joined parse as their merger.
  const std::string& config = encoded_configs_.at(choice->family->winner->config);
  std::string bytes(config.size() + scratch.ByteSizeLong(), '\0');
  scratch.SerializeWithCachedSizesToArray(
      std::ranges::copy(config, reinterpret_cast<uint8_t*>(bytes.data())).out);
  return bytes;
}

std::optional<Comparison> Index::CompareWithOlder(const Digest& key, const Result& result,
                                                  const Demand& demand) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = results_.find(key);
  if (found == results_.end()) return std::nullopt;
  const std::vector<Result>& results = found->second;
  const auto itself = std::ranges::find_if(results, [&](const Result& known) {
    return known.target == result.target && known.stack == result.stack;
  });
  return Compare(result, absl::MakeSpan(results).first(itself - results.begin()), demand);
}

std::vector<const v1::Config*> Index::Hints(const ProblemPlace& place, const Demand& demand) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = neighbours_.find(std::pair(place.kind, demand.target));
  if (found == neighbours_.end()) return {};

  std::vector<Digest> keys = found->second.Nearest(place.log_sizes, kHintingNeighbours);
  // Its cell may have forgotten it.
  if (results_.contains(place.key)) keys.insert(keys.begin(), place.key);
  std::vector<const v1::Config*> hints;
  for (const Digest& key : keys) {
    for (const Result& result : results_.at(key)) AddWinners(result, demand, hints);
  }
  return hints;
}

Index::Counts Index::counts() const {
  const absl::ReaderMutexLock lock(mutex_);
  return counts_;
}

}  // namespace tilesmith
