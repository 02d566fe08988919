// The inputs of attention that are not just random numbers.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "kernels/problem/attention_view.h"
#include "tuner/measure/harness.h"
#include "tuner/measure/reference.h"

namespace tilesmith {

// The int32 operands of a problem with no range, by name. They are the same on every run. Unless
// they are `harsh`, lengths and masks are those that the problem is costed at.
Indices AttentionIndices(const AttentionView& view, bool harsh);

// The scale, and the cap if there is one.
std::vector<float> AttentionScalars(const AttentionView& view, bool harsh);

// Takes operands that hold random numbers and the indices. Puts NaN beyond the key lengths and
// minus infinity into the bias, and makes the slopes and the backward pass's "o" and "lse".
absl::Status FinishAttentionInputs(Harness& harness, const v1::Problem& problem,
                                   const ReferenceInputs& inputs);

}  // namespace tilesmith
