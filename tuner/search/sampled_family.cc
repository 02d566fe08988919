#include "tuner/search/sampled_family.h"

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "kernels/problem/problem.h"

namespace tilesmith {

std::vector<Candidate> SampledFamily::Enumerate(const v1::Problem& problem,
                                                const v1::Target& target, int limit) const {
  std::vector<std::vector<Candidate>> groups;
  absl::flat_hash_map<uint64_t, size_t> positions;
  for (Candidate& candidate : whole_.Enumerate(problem, target, std::numeric_limits<int>::max())) {
    const auto [position, is_new] = positions.try_emplace(candidate.code, groups.size());
    if (is_new) groups.emplace_back();
    groups[position->second].push_back(std::move(candidate));
  }
  const ProblemKey key = KeyOf(problem);
  std::seed_seq seed(key.begin(), key.end());
  std::mt19937 random(seed);
  std::vector<Candidate> sample;
  for (int i = 0; i < sample_.best + sample_.random && !groups.empty(); ++i) {
    const double draw = i < sample_.best ? 0 : std::generate_canonical<double, 32>(random);
    const auto group =
        groups.begin() + static_cast<int64_t>(draw * draw * static_cast<double>(groups.size()));
    sample.push_back(group->front());
    std::sample(group->begin() + 1, group->end(), std::back_inserter(sample), sample_.variants - 1,
                random);
    groups.erase(group);
  }
  std::ranges::stable_sort(sample, {}, &Candidate::predicted_us);
  sample.resize(std::min<size_t>(sample.size(), limit));
  return sample;
}

}  // namespace tilesmith
