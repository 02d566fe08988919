// Decides which of a family's candidates are worth measuring.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/family/family.h"

namespace tilesmith {

// Compiling takes far longer than measuring. So it first tries a few variants of as many binaries
// as compile at once, and then more variants of the binaries that proved best.
class Shortlist {
 public:
  // Whether a candidate's binaries need no compiling.
  using IsCompiled = std::function<bool(const Candidate&)>;

  // `candidates` are in the model's order.
  explicit Shortlist(std::vector<Candidate> candidates);

  // Binaries that have not been tried and are expected to beat `most_us`: at most `compilations`
  // that are not compiled, and some that are.
  std::vector<Candidate> Open(int compilations, const IsCompiled& is_compiled, double most_us);

  // All that have not been handed out.
  std::vector<Candidate> Rest();

  // Notes the time of a verified candidate.
  void Record(const Candidate& candidate, double us);

  // The next round, given the best time of any family. Empty when there is no more to gain.
  std::vector<Candidate> Refine(double best_us);

 private:
  // The candidates that share their binaries.
  struct Group {
    std::vector<Candidate> candidates;
    size_t taken = 0;
    // 0: none is verified.
    double best_us = 0;
  };

  static void Take(Group& group, size_t total, double most_us, std::vector<Candidate>& round);

  // In the order of their best predictions.
  std::vector<Group> groups_;
  absl::flat_hash_map<uint64_t, size_t> positions_;
};

}  // namespace tilesmith
