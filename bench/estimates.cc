// Times the Estimate call in process: single problems, and graphs of growing size.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "server/estimator.h"

namespace tilesmith {
namespace {

constexpr int kProblems = 200;
constexpr int kGraphShapes = 100;
constexpr int kGraphRepeats = 5;

v1::EstimateRequest Request() {
  v1::EstimateRequest request;
  request.mutable_scope()->set_target("h100");
  request.add_subjects();
  return request;
}

// Layers of four nodes, each in a module of its own.
v1::Graph LayeredGraph(int nodes) {
  v1::Graph graph;
  for (int layer = 0; layer < nodes / 4; ++layer) {
    const int64_t tokens = 64 * (1 + layer % (kGraphShapes / 2));
    const auto add = [&](const char* op, const char* module) -> v1::Node& {
      v1::Node& node = *graph.add_nodes();
      node.set_op(op);
      node.set_module(absl::StrCat("model.", layer, ".", module));
      return node;
    };
    for (const auto& [module, n] : {std::pair{"qkv", 6144}, {"out", 4096}}) {
      v1::Node::Product& product = *add("mm", module).mutable_product();
      product.set_m(tokens);
      product.set_n(n);
      product.set_k(4096);
    }
    v1::Node::Attention& attention = *add("sdpa", "attention").mutable_attention();
    attention.set_heads_q(32);
    attention.set_seq_q(tokens);
    attention.set_d_qk(128);
    attention.set_causal(true);
    v1::Node& activation = add("silu", "activation");
    activation.add_inputs()->add_shape(tokens * 4096);
    activation.add_outputs()->add_shape(tokens * 4096);
  }
  return graph;
}

double Microseconds(Estimator& estimator, const v1::EstimateRequest& request) {
  const absl::Time start = absl::Now();
  CHECK(estimator.Estimate(request).value().replies(0).has_estimate());
  return absl::ToDoubleMicroseconds(absl::Now() - start);
}

double Median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void Main() {
  const Fleet fleet;
  const Index index;
  Estimator estimator(fleet, index);
  for (const char* kind : {"new", "seen before"}) {
    std::vector<double> times;
    for (int i = 1; i <= kProblems; ++i) {
      v1::EstimateRequest request = Request();
      v1::Gemm& gemm = *request.mutable_subjects(0)->mutable_problem()->mutable_gemm();
      gemm.set_m(i * 24);
      gemm.set_n(4096);
      gemm.set_k(8192);
      gemm.set_dtype(v1::BF16);
      times.push_back(Microseconds(estimator, request));
    }
    absl::PrintF("one GEMM, %s: %.1f us\n", kind, Median(times));
  }
  for (const int nodes : {1'000, 10'000, 100'000}) {
    v1::EstimateRequest request = Request();
    *request.mutable_subjects(0)->mutable_graph() = LayeredGraph(nodes);
    Estimator fresh(fleet, index);
    const double first = Microseconds(fresh, request);
    std::vector<double> times(kGraphRepeats);
    std::ranges::generate(times, [&] { return Microseconds(fresh, request); });
    absl::PrintF("%d nodes with %d different GEMMs: %.1f ms when new, then %.1f ms\n", nodes,
                 kGraphShapes, first / 1000, Median(times) / 1000);
  }
}

}  // namespace
}  // namespace tilesmith

int main() { tilesmith::Main(); }
