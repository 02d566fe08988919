// The host's side of sequence.h, and what the attention families' plans share.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/attention/sequence.h"
#include "kernels/family/plan_builder.h"
#include "kernels/problem/attention_view.h"

namespace tilesmith::attention {

Traits TraitsOf(const AttentionView& view);

// The start of a program: it includes sequence.h, uses its namespace and the device's, and defines
// kTraits and kType.
std::string Definitions(const AttentionView& view);

// The sequences as kernels count them, documents included, and the longest that one can be.
struct Extent {
  explicit Extent(const AttentionView& view);

  int64_t sequences;
  int64_t seq_q;
  Expr seq_kv;
};

// A sequence of the lengths that the problem is timed at, for models of latency.
Sequence TypicalSequence(const AttentionView& view);

// Appends the members of a Heads, or of the Arguments.
void AppendHeads(KernelBuilder& kernel, const v1::Address& address, const HeadsTensor& tensor);
void AppendArguments(KernelBuilder& kernel, const PlanBuilder& plan, const AttentionView& view);

// A map with the axes size, tokens, heads and batch. Its box is 64 elements of each of `tokens`
// rows of `heads` heads, swizzled over 128 bytes. The tensor is not empty.
v1::TensorMap HeadsMap(const v1::Address& address, const HeadsTensor& tensor, int tokens,
                       int heads = 1);

}  // namespace tilesmith::attention
