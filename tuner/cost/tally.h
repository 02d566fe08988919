// Figures by module, operator and phase.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/estimate.pb.h"
#include "tuner/cost/figures.h"

namespace tilesmith::cost {

inline constexpr int kMaxPathParts = 32;
inline constexpr size_t kMaxPathBytes = 512;
// For all the tallies of one graph together.
inline constexpr int64_t kMaxTallyRows = 500'000;
inline constexpr int64_t kMaxTallySteps = 50'000'000;

// What the tallies of one graph have used. Calls can multiply modules without end.
struct TallyBudget {
  int64_t rows = 0;
  int64_t steps = 0;
};

// A module's rows include those of the modules below it, and the empty path is the root. Errors are
// OUT_OF_RANGE for overflow, and RESOURCE_EXHAUSTED past the limits above.
class Tally {
 public:
  explicit Tally(TallyBudget& budget);
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  // Gives its rows back to the budget.
  ~Tally();

  // `op` must outlive the tally.
  absl::Status Add(std::string_view path, std::string_view op, v1::Phase phase,
                   const Figures& figures);
  // Adds `body` below `path`, as Figures::Repeated says.
  absl::Status AddBody(std::string_view path, const Tally& body, Count runs, Count turns);
  // Keeps the larger of the two in each row.
  absl::Status KeepLarger(const Tally& other);

  Figures Total() const;
  // With `depth` 0, all modules.
  void WriteModules(uint32_t depth, v1::Estimate::Breakdown& breakdown) const;

 private:
  struct Row {
    std::string_view op;
    v1::Phase phase;
    Figures figures;
  };
  struct Module {
    std::string path;
    // An earlier one. The root has none.
    int parent = -1;
    uint32_t depth = 0;
    std::vector<Row> rows;
  };

  // Adds the module and its ancestors if they are new.
  absl::StatusOr<int> FindModule(std::string_view path);
  absl::Status Update(int module, const Row& row, absl::FunctionRef<void(Figures&)> update);
  absl::Status AddUpwards(int module, const Row& row);

  TallyBudget* budget_;
  std::vector<Module> modules_;
  absl::flat_hash_map<std::string, int> positions_;
};

}  // namespace tilesmith::cost
