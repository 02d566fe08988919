#include "tuner/cost/tally.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/status.h"
#include "tuner/cost/work.h"

namespace tilesmith::cost {
namespace {

// Finding a module costs about as much as passing this many rows.
constexpr int kStepsPerModule = 20;

// Puts a module's children right after it: "a", "a.b", "a-b".
bool InPathOrder(std::string_view left, std::string_view right) {
  const auto rank = [](unsigned char letter) { return letter == '.' ? -1 : letter; };
  return std::ranges::lexicographical_compare(left, right, {}, rank, rank);
}

absl::Status Spend(TallyBudget& budget, int64_t rows, int64_t steps) {
  budget.rows += rows;
  budget.steps += steps;
  if (budget.rows <= kMaxTallyRows && budget.steps <= kMaxTallySteps) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "the table of modules and operators is too large; use fewer module paths");
}

}  // namespace

Tally::Tally(TallyBudget& budget) : budget_(&budget), modules_(1) {}

Tally::~Tally() {
  for (const Module& module : modules_) budget_->rows -= std::ssize(module.rows);
}

absl::Status Tally::Add(std::string_view path, std::string_view op, v1::Phase phase,
                        const Figures& figures) {
  ASSIGN_OR_RETURN(const int module, FindModule(path));
  return AddUpwards(module, {op, phase, figures});
}

absl::Status Tally::AddBody(std::string_view path, const Tally& body, Count runs, Count turns) {
  if (runs == 0) return absl::OkStatus();
  for (const Module& from : body.modules_) {
    if (from.rows.empty()) continue;
    const std::string_view dot = path.empty() || from.path.empty() ? "" : ".";
    ASSIGN_OR_RETURN(const int module, FindModule(absl::StrCat(path, dot, from.path)));
    for (const Row& once : from.rows) {
      const Row row{once.op, once.phase, once.figures.Repeated(runs, turns)};
      // The body's own modules already include one another.
      RETURN_IF_ERROR(from.path.empty()
                          ? AddUpwards(module, row)
                          : Update(module, row, [&](Figures& sum) { sum.Add(row.figures); }));
    }
  }
  return absl::OkStatus();
}

absl::Status Tally::KeepLarger(const Tally& other) {
  for (const Module& from : other.modules_) {
    ASSIGN_OR_RETURN(const int module, FindModule(from.path));
    for (const Row& row : from.rows) {
      RETURN_IF_ERROR(Update(module, row, [&](Figures& kept) { kept.KeepLarger(row.figures); }));
    }
  }
  return absl::OkStatus();
}

Figures Tally::Total() const {
  Figures total;
  for (const Row& row : modules_.front().rows) total.Add(row.figures);
  return total;
}

void Tally::WriteModules(uint32_t depth, v1::Estimate::Breakdown& breakdown) const {
  std::vector<const Module*> shown;
  for (const Module& module : modules_) {
    if (depth == 0 || module.depth <= depth) shown.push_back(&module);
  }
  std::ranges::sort(shown, InPathOrder, &Module::path);
  for (const Module* module : shown) {
    v1::Estimate::Module& written = *breakdown.add_modules();
    written.set_path(module->path);
    for (const auto& [op, phase, figures] : module->rows) {
      v1::Estimate::Operator& entry = *written.add_operators();
      entry.set_op(op);
      entry.set_phase(phase);
      entry.set_calls(figures.counts[Figures::kCalls].value());
      figures.WriteFlops(*entry.mutable_flops());
      entry.set_bytes(figures.counts[Figures::kBytes].value());
      entry.set_us(figures.us[Figures::kLatency]);
    }
  }
}

absl::StatusOr<int> Tally::FindModule(std::string_view path) {
  if (path.empty()) return 0;
  RETURN_IF_ERROR(Spend(*budget_, 0, kStepsPerModule));
  if (const auto found = positions_.find(path); found != positions_.end()) return found->second;
  if (path.size() > kMaxPathBytes || std::ranges::count(path, '.') >= kMaxPathParts) {
    return absl::ResourceExhaustedError(absl::StrCat("module: the whole path is past ",
                                                     kMaxPathBytes, " bytes or ", kMaxPathParts,
                                                     " parts; shorten it"));
  }
  if (path.starts_with('.') || path.ends_with('.')) {
    return Refuse("module", "a part of the path is empty; write it as in \"model.attention\"");
  }
  const size_t dot = path.rfind('.');
  ASSIGN_OR_RETURN(const int parent, FindModule(path.substr(0, dot == path.npos ? 0 : dot)));
  modules_.push_back({std::string(path), parent, modules_[parent].depth + 1, {}});
  return positions_[path] = static_cast<int>(modules_.size()) - 1;
}

absl::Status Tally::Update(int module, const Row& row, absl::FunctionRef<void(Figures&)> update) {
  std::vector<Row>& rows = modules_[module].rows;
  auto found = std::ranges::find_if(
      rows, [&](const Row& other) { return other.phase == row.phase && other.op == row.op; });
  RETURN_IF_ERROR(Spend(*budget_, found == rows.end(), 4 + (found - rows.begin()) / 4));
  if (found == rows.end()) found = rows.insert(found, {row.op, row.phase, {}});
  update(found->figures);
  return found->figures.overflowed() ? OverflowError() : absl::OkStatus();
}

absl::Status Tally::AddUpwards(int module, const Row& row) {
  for (; module >= 0; module = modules_[module].parent) {
    RETURN_IF_ERROR(Update(module, row, [&](Figures& sum) { sum.Add(row.figures); }));
  }
  return absl::OkStatus();
}

}  // namespace tilesmith::cost
