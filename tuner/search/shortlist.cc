#include "tuner/search/shortlist.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace tilesmith {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();
// The model is seldom wrong by more than this.
constexpr double kPlausibleRatio = 1.25;
constexpr double kCloseRatio = 1.12;
constexpr int kMostOpened = 20;
constexpr int kMostOpenedLong = 14;
constexpr int kMostOfOneKind = 3;
constexpr size_t kOpeningVariants = 2;
constexpr size_t kRefinedGroups = 3;
constexpr size_t kRefinedVariants = 7;
constexpr double kRefinedRatio = 1.08;
// Past this, a launch's time is all work, and variants of one binary hardly differ.
constexpr double kLongMicroseconds = 150;

}  // namespace

Shortlist::Shortlist(std::vector<Candidate> candidates) {
  for (Candidate& candidate : candidates) {
    const auto [position, is_new] = positions_.try_emplace(candidate.code, groups_.size());
    if (is_new) groups_.emplace_back();
    groups_[position->second].candidates.push_back(std::move(candidate));
  }
}

void Shortlist::Take(Group& group, size_t total, double most_us, std::vector<Candidate>& round) {
  while (group.taken < std::min(total, group.candidates.size()) &&
         group.candidates[group.taken].predicted_us <= most_us) {
    round.push_back(group.candidates[group.taken++]);
  }
}

std::vector<Candidate> Shortlist::Open(int compilations, const IsCompiled& is_compiled,
                                       double most_us) {
  std::vector<Candidate> round;
  if (groups_.empty()) return round;
  const double expected_us = groups_.front().candidates.front().predicted_us;
  const bool is_long = expected_us > kLongMicroseconds;
  most_us = std::min(most_us, kPlausibleRatio * expected_us);
  int openings = is_long ? kMostOpenedLong : kMostOpened;
  // No kind gets more than a few until the other close ones have had their turn.
  absl::flat_hash_map<uint64_t, int> kinds;
  for (const bool is_varied : {true, false}) {
    for (Group& group : groups_) {
      const Candidate& first = group.candidates.front();
      if (openings == 0 ||
          first.predicted_us > (is_varied ? std::min(most_us, kCloseRatio * expected_us) : most_us))
        break;
      if (group.taken > 0 || (is_varied && kinds[first.kind] >= kMostOfOneKind)) continue;
      if (!is_compiled(first) && compilations-- <= 0) continue;
      --openings;
      ++kinds[first.kind];
      Take(group, is_long ? 1 : kOpeningVariants, most_us, round);
    }
  }
  return round;
}

std::vector<Candidate> Shortlist::Rest() {
  std::vector<Candidate> round;
  for (Group& group : groups_) Take(group, group.candidates.size(), kNoLimit, round);
  return round;
}

void Shortlist::Record(const Candidate& candidate, double us) {
  const auto position = positions_.find(candidate.code);
  if (position == positions_.end()) return;
  double& best_us = groups_[position->second].best_us;
  if (best_us == 0 || us < best_us) best_us = us;
}

std::vector<Candidate> Shortlist::Refine(double best_us) {
  std::vector<Group*> leaders;
  for (Group& group : groups_) {
    if (group.best_us > 0 && group.best_us <= kRefinedRatio * best_us) leaders.push_back(&group);
  }
  std::ranges::stable_sort(leaders, {}, &Group::best_us);
  leaders.resize(std::min(leaders.size(), kRefinedGroups));
  std::vector<Candidate> round;
  for (Group* group : leaders) {
    Take(*group, best_us > kLongMicroseconds ? kRefinedVariants / 2 : kRefinedVariants,
         kPlausibleRatio * group->candidates.front().predicted_us, round);
  }
  return round;
}

}  // namespace tilesmith
