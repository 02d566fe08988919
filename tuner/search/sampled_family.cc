#include "tuner/search/sampled_family.h"

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "kernels/problem/problem.h"

namespace tilesmith {

std::vector<Candidate> SampledFamily::Enumerate(const v1::Problem& problem,
                                                const v1::Target& target, int limit) const {
  std::vector<Candidate> sample;
  std::vector<Candidate> rest;
  absl::flat_hash_set<uint64_t> codes;
  for (Candidate& candidate : whole_.Enumerate(problem, target, std::numeric_limits<int>::max())) {
    const bool is_best = std::ssize(sample) < best_ && codes.insert(candidate.code).second;
    (is_best ? sample : rest).push_back(std::move(candidate));
  }
  const ProblemKey key = KeyOf(problem);
  std::seed_seq seed(key.begin(), key.end());
  std::mt19937 random(seed);
  for (int i = 0; i < random_ && !rest.empty(); ++i) {
    const double draw = std::generate_canonical<double, 32>(random);
    const auto chosen =
        rest.begin() + static_cast<int64_t>(draw * draw * static_cast<double>(rest.size()));
    sample.push_back(std::move(*chosen));
    rest.erase(chosen);
  }
  std::ranges::stable_sort(sample, {}, &Candidate::predicted_us);
  sample.resize(std::min<size_t>(sample.size(), limit));
  return sample;
}

}  // namespace tilesmith
