#include "client/cli/estimate_output.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/formats/text.h"
#include "kernels/problem/problem.h"
#include "proto/identity.h"

namespace tilesmith {
namespace {

using Module = v1::Estimate::Module;

struct Sum {
  void Add(const v1::Estimate::Operator& entry) {
    flops += entry.flops().dense();
    calls += entry.calls();
    us += entry.us();
  }

  std::string_view op;
  uint64_t flops = 0;
  uint64_t calls = 0;
  double us = 0;
};

Sum TotalOf(const Module& module) {
  Sum total;
  for (const v1::Estimate::Operator& entry : module.operators()) total.Add(entry);
  return total;
}

// With the phases together.
std::vector<Sum> OperatorsOf(const Module& module) {
  std::vector<Sum> sums;
  for (const v1::Estimate::Operator& entry : module.operators()) {
    auto sum = std::ranges::find(sums, entry.op(), &Sum::op);
    if (sum == sums.end()) sum = sums.insert(sum, {.op = entry.op()});
    sum->Add(entry);
  }
  return sums;
}

// In the one unit that suits `total`, rounded to three decimals.
std::string Scaled(uint64_t flops, uint64_t total) {
  constexpr std::string_view kUnits[] = {"", "K", "M", "B", "T"};
  const int unit = std::clamp((static_cast<int>(absl::StrCat(total).size()) - 2) / 3, 0, 4);
  uint64_t scale = 1;
  for (int i = 0; i < unit; ++i) scale *= 1000;
  const absl::uint128 thousandths = (absl::uint128(flops) * 1000 + scale / 2) / scale;
  return absl::StrFormat("%d.%03d%s", thousandths / 1000, thousandths % 1000, kUnits[unit]);
}

std::string Share(double part, double whole) {
  return whole > 0 ? absl::StrFormat("%.2f%%", 100 * part / whole) : "0%";
}

std::string BoundOf(const v1::Estimate& estimate) {
  return estimate.bound() ? Identifier(v1::Estimate::Bound_Name(estimate.bound())) : "";
}

std::string SourceOf(const v1::Estimate& estimate) {
  return absl::StrCat(Identifier(v1::Answer::Source_Name(estimate.source())),
                      estimate.calibrated() ? "" : ", uncalibrated");
}

std::string MentionsLine(std::string_view heading,
                         const google::protobuf::RepeatedPtrField<v1::Estimate::Mention>& all) {
  if (all.empty()) return "";
  const auto append = [](std::string* text, const v1::Estimate::Mention& mention) {
    absl::StrAppend(text, Printable(mention.name()), " (", mention.nodes(),
                    mention.nodes() == 1 ? " node)" : " nodes)");
  };
  return absl::StrCat(heading, absl::StrJoin(all, ", ", append));
}

}  // namespace

EstimateTable::EstimateTable()
    : table_({{"name"},
              {"problem"},
              {"FLOPs", true},
              {"bytes", true},
              {"us", true},
              {"interval", true},
              {"bound"},
              {"source"},
              {"config"}}) {}

void EstimateTable::Add(const std::string& name, const v1::Problem& problem,
                        const v1::Estimate& estimate) {
  for (const v1::Estimate::Interval& interval : estimate.intervals()) {
    v1::Problem part = problem;
    *part.mutable_range() = interval.range();
    Add(name, part, interval.estimate());
  }
  if (!estimate.intervals().empty()) return;
  table_.Add({name, Describe(problem), absl::StrCat(estimate.flops().dense()),
              absl::StrCat(estimate.bytes()), Figure(estimate.latency().us()),
              Spread(estimate.latency()), BoundOf(estimate), SourceOf(estimate),
              estimate.has_config() ? ConfigName(estimate.config()) : "no kernel"});
}

std::string ModuleTable(const v1::Estimate::Breakdown& breakdown) {
  Table table({{"Module"}, {"FLOP", true}, {"% Total", true}, {"us", true}, {"% Time", true}});
  const auto& modules = breakdown.modules();
  if (modules.empty() || modules[0].operators().empty()) {
    table.Add({"Global", "0", "0%", "0", "0%"});
    return table.Render();
  }
  const Sum total = TotalOf(modules[0]);
  const auto add_row = [&](size_t indent, std::string_view label, const Sum& sum) {
    table.Add({absl::StrCat(std::string(indent, ' '), label), Scaled(sum.flops, total.flops),
               Share(sum.flops, total.flops), Figure(sum.us), Share(sum.us, total.us)});
  };
  const bool show_global = std::none_of(modules.begin() + 1, modules.end(), [&](const Module& one) {
    const Sum sum = TotalOf(one);
    return sum.flops == total.flops && sum.calls == total.calls;
  });
  for (const Module& module : modules) {
    const bool global = module.path().empty();
    if (global && !show_global) continue;
    const size_t indent = global ? 0 : show_global + std::ranges::count(module.path(), '.');
    add_row(indent, global ? "Global" : module.path(), TotalOf(module));
    for (const Sum& sum : OperatorsOf(module)) add_row(indent, absl::StrCat(" - ", sum.op), sum);
  }
  return table.Render();
}

std::string UncountedNote(const v1::Estimate::Breakdown& breakdown) {
  return MentionsLine("Not counted: ", breakdown.uncounted());
}

std::string GraphSummary(const v1::Estimate& estimate) {
  const v1::Estimate::Breakdown& breakdown = estimate.breakdown();
  const double us = estimate.latency().us();
  std::string text = absl::StrCat(Printable(estimate.name()), " on ", Printable(estimate.target()),
                                  ": ", Figure(us), " us");
  if (us > 0) {
    absl::StrAppend(&text, " (", Spread(estimate.latency()), "), ", BoundOf(estimate), "-bound; ",
                    Share(breakdown.measured_us(), us), " measured, ",
                    Share(breakdown.uncalibrated_us(), us), " uncalibrated");
  }
  absl::StrAppend(&text, "\nFLOPs: ", estimate.flops().dense(), " dense, ",
                  estimate.flops().useful(), " useful, ", estimate.flops().executed(),
                  " executed. Bytes: ", estimate.bytes(), "\n");
  if (breakdown.upper_bound()) text += "An upper bound: branches count by their larger side\n";
  if (breakdown.per_trip()) text += "Per trip: a while_loop has no count, and runs once here\n";
  for (const std::string& line :
       {MentionsLine("Rewritten: ", breakdown.rewrites()), UncountedNote(breakdown)}) {
    if (!line.empty()) absl::StrAppend(&text, line, "\n");
  }
  return text;
}

}  // namespace tilesmith
