// The cost of a whole graph.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "proto/estimate.pb.h"
#include "proto/graph.pb.h"
#include "tuner/cost/pricer.h"

namespace tilesmith {

// In the graph and its subgraphs together.
inline constexpr int kMaxGraphNodes = 250'000;
// Of subgraphs that call one another.
inline constexpr int kMaxGraphNesting = 64;
inline constexpr size_t kMaxOperatorBytes = 128;

// Takes time in proportion to the graph's text, however often its loops run, plus a prediction for
// each new problem. Every refusal comes before the first prediction. It fails as
// estimation_service.proto says, which also explains `module_depth`.
absl::StatusOr<v1::Estimate> EstimateGraph(const v1::Graph& graph, uint32_t module_depth,
                                           Pricer& pricer);

}  // namespace tilesmith
