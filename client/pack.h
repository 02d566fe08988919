// Packs: files of answers with their plans and binaries, which run with no server and no compiler.
// docs/packs.md is their manual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/kernel.h"
#include "kernels/problem/problem.h"
#include "proto/pack.pb.h"

namespace tilesmith {

inline constexpr uint32_t kPackVersion = 1;
inline constexpr size_t kMaxPackBytes = size_t{1} << 30;

// A pack's file. Equal contents give equal bytes. RESOURCE_EXHAUSTED past kMaxPackBytes.
absl::StatusOr<std::string> EncodePack(const v1::PackContents& contents);

// A pack in memory. Thread-safe. Plans are code: open only packs that you trust.
class Pack {
 public:
  // Reads and checks the whole file. INVALID_ARGUMENT if it is no pack, DATA_LOSS if it is damaged
  // or truncated, and FAILED_PRECONDITION if its format is newer. Errors start with the path.
  static absl::StatusOr<Pack> Open(const std::filesystem::path& path);

  // The problem's answer. A range gets a dispatch table if the pack's intervals cover it. A miss is
  // NOT_FOUND: no other problem's answer ever stands in.
  absl::StatusOr<v1::Answer> Find(const std::string& target, const v1::Problem& problem) const;

  // Finds the answer for the device's target and loads it. The kernel may outlive the pack.
  absl::StatusOr<Kernel> Load(Device& device, const v1::Problem& problem) const;

  // FAILED_PRECONDITION if the plan has fields that this version does not know.
  absl::StatusOr<v1::Executable> GetPlan(const std::string& plan_id) const;

 private:
  using Entry = v1::PackContents::Entry;

  explicit Pack(v1::PackContents contents);

  // Of these entries, the interval that serves `wanted` farthest from its start, or null.
  const Entry* BestInterval(const std::vector<int>& positions, const v1::SizeRange& wanted) const;

  v1::PackContents contents_;
  // Positions in the entries, by target and problem. All ranges of one size share a list.
  std::map<std::pair<std::string, ProblemKey>, std::vector<int>> index_;
};

}  // namespace tilesmith
