// Answers from the cost model alone. Everything here is pure and thread-safe, needs no device, and
// takes canonical problems that are one part of SplitRange.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/answer.pb.h"
#include "proto/plan.pb.h"
#include "proto/problem.pb.h"
#include "proto/target.pb.h"

namespace tilesmith {

// An answer with only `flops` and `bytes` set, taking the executed FLOPs as dense.
v1::Answer CountWork(const v1::Problem& problem);

// The PREDICTED answer: the model's best config among `families` (empty: all), its latency, and the
// counts. It takes up to a few milliseconds. INVALID_ARGUMENT for an unknown family; UNIMPLEMENTED
// if none of them runs the problem on that target.
absl::StatusOr<v1::Answer> Predict(const v1::Problem& problem, const v1::Target& target,
                                   absl::Span<const std::string> families);

// INVALID_ARGUMENT, with the known names, if one of `families` is unknown.
absl::Status CheckFamilies(absl::Span<const std::string> families);

// The plan, with no steps, of a problem that IsEmpty.
v1::Plan EmptyPlan(const v1::Problem& problem, const v1::Target& target);

}  // namespace tilesmith
