#include "tuner/cost/graph.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "proto/status.h"
#include "tuner/cost/formula.h"
#include "tuner/cost/operators.h"
#include "tuner/cost/rewrites.h"
#include "tuner/cost/tally.h"

namespace tilesmith::cost {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<v1::Node>;
using Mentions = std::map<std::string_view, absl::flat_hash_set<const v1::Node*>>;

enum class Control { kBranch, kRepeat, kWhile, kOnce, kFunctionalize, kPerDevice, kHook };

struct HigherOrder {
  std::string_view op;
  Control control;
  // How many subgraphs it calls. 0: any number.
  int calls;
};

constexpr HigherOrder kHigherOrder[] = {
    {"cond", Control::kBranch, 2},
    {"switch", Control::kBranch, 0},
    {"map", Control::kRepeat, 1},
    {"map_impl", Control::kRepeat, 1},
    {"scan", Control::kRepeat, 1},
    {"while_loop", Control::kWhile, 2},
    {"while_loop_stack_output", Control::kWhile, 2},
    {"invoke_subgraph", Control::kOnce, 1},
    {"invoke_quant", Control::kOnce, 1},
    {"invoke_quant_packed", Control::kOnce, 1},
    {"auto_functionalize", Control::kFunctionalize, 1},
    {"auto_functionalized", Control::kFunctionalize, 1},
    {"auto_functionalized_v2", Control::kFunctionalize, 1},
    {"local_map", Control::kPerDevice, 1},
    {"register_hook", Control::kHook, 1},
};

// A field from a newer version may change what a node costs.
template <typename... Messages>
absl::Status CheckKnownFields(const Messages&... messages) {
  if ((messages.unknown_fields().empty() && ...)) return absl::OkStatus();
  return absl::InvalidArgumentError("it has a field that this version does not know; upgrade it");
}

absl::Status CheckNode(const v1::Node& node) {
  RETURN_IF_ERROR(CheckKnownFields(node, node.product(), node.conv(), node.attention(),
                                   node.sparse(), node.control()));
  if (node.op().empty() && !node.has_problem()) return Refuse("op", "it is missing; give one");
  if (node.op().size() > kMaxOperatorBytes) {
    return Refuse("op", "it is longer than ", kMaxOperatorBytes, " bytes; shorten it");
  }
  if (!v1::Phase_IsValid(node.phase())) return Refuse("phase", "give FORWARD or BACKWARD");
  RETURN_IF_ERROR(CheckType("dtype", node.dtype()));
  for (const int64_t size : node.window()) RETURN_IF_ERROR(CheckSizes({{"window", size}}, 1));
  RETURN_IF_ERROR(CheckTensors("inputs", node.inputs()));
  return CheckTensors("outputs", node.outputs());
}

absl::StatusOr<Launches> LowerProblem(const v1::Problem& problem) {
  if (problem.has_range()) return Refuse("problem.range", "a node has fixed sizes; leave it out");
  ASSIGN_OR_RETURN(const v1::Problem canonical, Canonicalize(problem));
  return Launches{WorkOf(canonical)};
}

// How often a map, a scan or a local_map runs its body.
absl::StatusOr<Count> RunsOf(const v1::Node& node, Control control) {
  if (node.control().has_count()) return node.control().count();
  if (control == Control::kRepeat && !node.inputs().empty() && !node.inputs(0).shape().empty()) {
    return node.inputs(0).shape(0);
  }
  return Refuse("control.count", "it is missing; give the number of ",
                control == Control::kRepeat ? "steps" : "devices");
}

void WriteMentions(const Mentions& mentions,
                   google::protobuf::RepeatedPtrField<v1::Estimate::Mention>& written) {
  for (const auto& [name, nodes] : mentions) {
    v1::Estimate::Mention& mention = *written.Add();
    mention.set_name(name);
    mention.set_nodes(std::ssize(nodes));
  }
}

// One pass over a graph. Each subgraph is tallied once for each phase in which it is called.
class Walk {
 public:
  Walk(const v1::Graph& graph, Pricer& pricer) : graph_(graph), pricer_(pricer) {}

  absl::Status Run() {
    absl::Status status = AddNodes(graph_.nodes(), "", v1::FORWARD, root_);
    if (!status.ok()) return {status.code(), absl::StrCat(fault_, ": ", status.message())};
    return root_.tally.Total().overflowed() ? OverflowError() : absl::OkStatus();
  }

  v1::Estimate Report(uint32_t module_depth) const {
    const Figures total = root_.tally.Total();
    v1::Estimate estimate;
    total.WriteTo(estimate);
    estimate.set_cached(estimate.source() != v1::Answer::PREDICTED);
    v1::Estimate::Breakdown& breakdown = *estimate.mutable_breakdown();
    root_.tally.WriteModules(module_depth, breakdown);
    WriteMentions(rewrites_, *breakdown.mutable_rewrites());
    WriteMentions(uncounted_, *breakdown.mutable_uncounted());
    breakdown.set_upper_bound(upper_bound_);
    breakdown.set_per_trip(per_trip_);
    breakdown.set_measured_us(total.us[Figures::kMeasured]);
    breakdown.set_uncalibrated_us(total.us[Figures::kUncalibrated]);
    return estimate;
  }

 private:
  struct Body {
    explicit Body(TallyBudget& budget) : tally(budget) {}

    Tally tally;
    // The longest chain of calls below it.
    int height = 0;
    bool complete = false;
  };

  absl::Status AddNodes(const Nodes& nodes, std::string_view name, v1::Phase phase, Body& body) {
    for (int i = 0; i < nodes.size(); ++i) {
      const v1::Node& node = nodes[i];
      const absl::Status status = AddNode(node, node.phase() ? node.phase() : phase, body);
      if (status.ok()) continue;
      // The innermost node is the one to mend.
      if (fault_.empty()) {
        fault_ = absl::StrCat(&body == &root_ ? "nodes" : Shorten(name), "[", i, "]");
        if (!node.op().empty()) absl::StrAppend(&fault_, " (", Shorten(node.op()), ")");
      }
      return status;
    }
    body.complete = true;
    return absl::OkStatus();
  }

  // Messages travel as UTF-8, so a long name is replaced and never cut.
  static std::string_view Shorten(std::string_view name) {
    return name.size() <= kMaxOperatorBytes ? name : "...";
  }

  absl::Status AddNode(const v1::Node& node, v1::Phase phase, Body& body) {
    RETURN_IF_ERROR(CheckNode(node));
    const v1::DataType usual = graph_.dtype() ? graph_.dtype() : v1::BF16;
    const auto spellings = Spellings(node.op());
    Site site{node, spellings.back(), node.dtype() ? node.dtype() : usual, pricer_.target(),
              graph_.compiler()};
    if (node.has_problem()) {
      ASSIGN_OR_RETURN(const Launches launches, LowerProblem(node.problem()));
      if (site.op.empty()) site.op = OperationName(*launches.front().problem);
      return AddLaunches(site, phase, launches, body);
    }
    for (const std::string_view spelling : spellings) {
      const auto formula = graph_.formulas().find(spelling);
      if (formula == graph_.formulas().end()) continue;
      site.op = formula->first;
      ASSIGN_OR_RETURN(const Launches launches, LowerFormula(formula->second, site));
      return AddLaunches(site, phase, launches, body);
    }
    if (const Lowering lower = FindOperator(site.op)) {
      ASSIGN_OR_RETURN(Launches launches, lower(site));
      if (const std::string_view rule = Rewrite(site, launches); !rule.empty()) {
        rewrites_[rule].insert(&node);
      }
      return AddLaunches(site, phase, launches, body);
    }
    const auto* const higher = std::ranges::find(kHigherOrder, site.op, &HigherOrder::op);
    if (higher != std::end(kHigherOrder)) return AddHigherOrder(site, *higher, phase, body);
    uncounted_[node.op()].insert(&node);
    return absl::OkStatus();
  }

  absl::Status AddLaunches(const Site& site, v1::Phase phase, const Launches& launches, Body& body,
                           Count runs = 1) {
    if (launches.empty()) return absl::OkStatus();
    Figures sum;
    for (const Work& work : launches) {
      ASSIGN_OR_RETURN(const Figures figures, pricer_.Price(work));
      sum.Add(figures);
    }
    sum.counts[Figures::kCalls] = 1;
    return body.tally.Add(site.node.module(), site.op, phase, sum.Repeated(runs, runs));
  }

  absl::StatusOr<const Tally*> Call(const std::string& name, v1::Phase phase, Body& caller) {
    const auto subgraph = graph_.subgraphs().find(name);
    if (subgraph == graph_.subgraphs().end()) {
      return Refuse("control.calls", "there is no subgraph \"", Shorten(name), "\"; define it");
    }
    const auto [entry, fresh] = bodies_.try_emplace(std::pair(&subgraph->second, phase), budget_);
    Body& body = entry->second;
    if (!fresh && !body.complete) {
      return Refuse("control.calls", "\"", Shorten(name),
                    "\" calls itself; break the cycle, or use a loop with a count");
    }
    if (nesting_ + body.height >= kMaxGraphNesting) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "subgraphs are nested more than ", kMaxGraphNesting, " deep; flatten some of them"));
    }
    if (fresh) {
      ++nesting_;
      RETURN_IF_ERROR(AddNodes(subgraph->second.nodes(), name, phase, body));
      --nesting_;
    }
    caller.height = std::max(caller.height, body.height + 1);
    return &body.tally;
  }

  absl::Status AddHigherOrder(const Site& site, const HigherOrder& higher, v1::Phase phase,
                              Body& body) {
    const v1::Node& node = site.node;
    const v1::Node::Control& control = node.control();
    if (higher.calls > 0 ? control.calls_size() != higher.calls : control.calls().empty()) {
      return Refuse("control.calls", "it names ", control.calls_size(), " subgraphs; give ",
                    higher.calls > 0 ? "" : "at least ", std::max(higher.calls, 1));
    }
    RETURN_IF_ERROR(CheckSizes({{"control.count", control.count()}}));
    const auto run = [&](int position, Count runs, Count turns) {
      const absl::StatusOr<const Tally*> callee = Call(control.calls(position), phase, body);
      return callee.ok() ? body.tally.AddBody(node.module(), **callee, runs, turns)
                         : callee.status();
    };
    switch (higher.control) {
      case Control::kBranch:
        if (!control.has_taken()) return AddBranches(node, phase, body);
        if (control.taken() < 0 || control.taken() >= control.calls_size()) {
          return Refuse("control.taken", "give a position in calls, from 0");
        }
        return run(control.taken(), 1, 1);
      case Control::kRepeat:
      case Control::kPerDevice: {
        ASSIGN_OR_RETURN(const Count runs, RunsOf(node, higher.control));
        return run(0, runs, higher.control == Control::kRepeat ? runs : 1);
      }
      case Control::kWhile: {
        per_trip_ |= !control.has_count();
        const Count trips = control.has_count() ? control.count() : 1;
        const Count tests = trips + control.has_count();
        RETURN_IF_ERROR(run(0, tests, tests));
        RETURN_IF_ERROR(run(1, trips, trips));
        if (site.op == "while_loop") return absl::OkStatus();
        if (node.inputs().empty()) return Refuse("inputs", "give the state that is stacked");
        return AddLaunches(site, phase, {Pass(2 * BytesOf(site, node.inputs()))}, body, trips);
      }
      case Control::kFunctionalize: {
        Launches copies;
        for (const v1::Node::Tensor& input : node.inputs()) {
          if (!input.mutated() || site.compiler.removes_copies()) continue;
          copies.push_back(Pass(2 * BytesOf(site, input)));
        }
        RETURN_IF_ERROR(AddLaunches(site, phase, copies, body));
        return run(0, 1, 1);
      }
      case Control::kHook:
        return phase == v1::BACKWARD ? run(0, 1, 1) : absl::OkStatus();
      case Control::kOnce:
        break;
    }
    return run(0, 1, 1);
  }

  absl::Status AddBranches(const v1::Node& node, v1::Phase phase, Body& body) {
    upper_bound_ = true;
    Tally larger(budget_);
    for (const std::string& name : node.control().calls()) {
      ASSIGN_OR_RETURN(const Tally* branch, Call(name, phase, body));
      RETURN_IF_ERROR(larger.KeepLarger(*branch));
    }
    return body.tally.AddBody(node.module(), larger, 1, 1);
  }

  const v1::Graph& graph_;
  Pricer& pricer_;
  TallyBudget budget_;
  Body root_{budget_};
  absl::node_hash_map<std::pair<const v1::Subgraph*, v1::Phase>, Body> bodies_;
  int nesting_ = 0;
  // The node at which the walk failed.
  std::string fault_;
  Mentions rewrites_;
  Mentions uncounted_;
  bool upper_bound_ = false;
  bool per_trip_ = false;
};

absl::Status CheckGraph(const v1::Graph& graph) {
  RETURN_IF_ERROR(CheckKnownFields(graph, graph.compiler()));
  RETURN_IF_ERROR(CheckType("dtype", graph.dtype()));
  int64_t nodes = graph.nodes_size();
  for (const auto& [name, subgraph] : graph.subgraphs()) nodes += subgraph.nodes_size();
  if (nodes <= kMaxGraphNodes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the graph has ", nodes, " nodes; send at most ",
                                                   kMaxGraphNodes,
                                                   ", or put repeated ones in a subgraph"));
}

}  // namespace
}  // namespace tilesmith::cost

namespace tilesmith {

absl::StatusOr<v1::Estimate> EstimateGraph(const v1::Graph& graph, uint32_t module_depth,
                                           Pricer& pricer) {
  RETURN_IF_ERROR(cost::CheckGraph(graph));
  pricer.DropPending();
  // The first walk finds the faults and the new problems. A second one has their predictions.
  while (true) {
    cost::Walk walk(graph, pricer);
    RETURN_IF_ERROR(walk.Run());
    if (!pricer.has_pending()) return walk.Report(module_depth);
    RETURN_IF_ERROR(pricer.PredictPending());
  }
}

}  // namespace tilesmith
