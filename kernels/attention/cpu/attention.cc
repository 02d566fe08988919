// The CPU's attention. A block takes one KV head of a sequence at a time, and one query at a time.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/attention/sequence.h"

namespace tilesmith::attention {

struct CpuArguments {
  Arguments common;
  Heads o_gradient;
  Heads q_gradient;
  Heads k_gradient;
  Heads v_gradient;
  float* scratch;
  i64 floats_per_block;
  Traits traits;
  int backward;
};

namespace {

using Row = std::array<float, 256>;

float Dot(const float* left, const float* right, int size) {
  std::array<float, 8> sums = {};
  for (int i = 0; i < size; i += 8) {
    for (int j = 0; j < 8; ++j) sums[j] += left[i + j] * right[i + j];
  }
  return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

void AddScaled(float factor, const float* row, float* sums, int size) {
  for (int i = 0; i < size; ++i) sums[i] += factor * row[i];
}

// One KV head of one sequence, with its keys and values widened to fp32.
class Group {
 public:
  Group(const CpuArguments& arguments, int sequence, int head, float* scratch)
      : all_(arguments),
        common_(arguments.common),
        traits_(arguments.traits),
        sequence_(SequenceAt(traits_, common_, sequence)),
        head_(head),
        d_(traits_.head_dim),
        d_v_(traits_.value_dim),
        scores_(scratch),
        rows_(scratch + sequence_.keys) {}

  void Run() {
    for (int key = 0; key < sequence_.keys; ++key) {
      const KeyPlace place(traits_, common_, sequence_, key);
      Load(common_.k.Row(place.batch, head_, place.token), Key(key), d_);
      Load(common_.v.Row(place.batch, head_, place.token), Value(key), d_v_);
      if (all_.backward != 0) std::fill_n(Key(sequence_.keys + key), d_ + d_v_, 0.0F);
    }
    for (int head = head_ * common_.group; head < (head_ + 1) * common_.group; ++head) {
      for (int query = 0; query < sequence_.queries; ++query) {
        all_.backward != 0 ? Backward(head, query) : Forward(head, query);
      }
    }
    for (int key = 0; all_.backward != 0 && key < sequence_.keys; ++key) {
      const int token = sequence_.key_start + key;
      Store(Key(sequence_.keys + key), all_.k_gradient.Row(sequence_.batch, head_, token), d_);
      Store(Value(sequence_.keys + key), all_.v_gradient.Row(sequence_.batch, head_, token), d_v_);
    }
  }

 private:
  // The gradients of the keys and values come after the last key.
  float* Key(i64 key) const { return rows_ + key * (d_ + d_v_); }
  float* Value(i64 key) const { return Key(key) + d_; }

  u16* RowOf(const Heads& tensor, int head, int query) const {
    return tensor.Row(sequence_.batch, head, sequence_.query_start + query);
  }

  void Load(const u16* from, float* to, int size) const {
    for (int i = 0; i < size; ++i) to[i] = LoadElement(device::Type(traits_.dtype), from, i);
  }

  void Store(const float* from, u16* to, int size) const {
    for (int i = 0; i < size; ++i) StoreElement(device::Type(traits_.dtype), to, i, from[i]);
  }

  // Calls visit(key, score, derivative) for each key that the query sees.
  template <typename Visit>
  void ForEachKey(int head, int query, const Row& q, Visit visit) const {
    const Scorer scorer(traits_, common_, sequence_, head, query);
    const int end = sequence_.KeyEnd(traits_, query);
    for (int key = sequence_.FirstKey(traits_, query); key < end; ++key) {
      if (traits_.block_mask != 0) {
        const int entry = BlockRow(common_, sequence_, head, query)[key / kBlockSide];
        if ((KeptKeys(common_, entry, query, key) >> key % 32 & 1) == 0) continue;
      }
      const float product = Dot(q.data(), Key(key), d_);
      const float score = scorer.Score(traits_, product, key);
      if (score != -INFINITY) visit(key, score, scorer.Derivative(traits_, product));
    }
  }

  void Forward(int head, int query) const {
    Row q;
    Load(RowOf(common_.q, head, query), q.data(), d_);
    const int first = sequence_.FirstKey(traits_, query);
    const int end = std::max(first, sequence_.KeyEnd(traits_, query));
    std::fill(scores_ + first, scores_ + end, -INFINITY);
    float most = -INFINITY;
    ForEachKey(head, query, q, [&](int key, float score, float /*derivative*/) {
      most = std::max(most, scores_[key] = score);
    });
    Row o = {};
    float total = 0;
    for (int key = first; key < end; ++key) {
      if (scores_[key] == -INFINITY) continue;
      const float weight = std::exp(scores_[key] - most);
      total += weight;
      AddScaled(weight, Value(key), o.data(), d_v_);
    }
    for (int i = 0; total > 0 && i < d_v_; ++i) o[i] /= total;
    Store(o.data(), RowOf(common_.o, head, query), d_v_);
    if (common_.lse == nullptr) return;
    common_.lse[QueryIndex(common_, sequence_, head, query)] = most + std::log(total);
  }

  void Backward(int head, int query) const {
    Row q;
    Row o;
    Row o_gradient;
    Row q_gradient = {};
    Load(RowOf(common_.q, head, query), q.data(), d_);
    Load(RowOf(common_.o, head, query), o.data(), d_v_);
    Load(RowOf(all_.o_gradient, head, query), o_gradient.data(), d_v_);
    const float mean = Dot(o.data(), o_gradient.data(), d_v_);
    const float log_sum = common_.lse[QueryIndex(common_, sequence_, head, query)];
    ForEachKey(head, query, q, [&](int key, float score, float derivative) {
      const float weight = std::exp(score - log_sum);
      const float excess = Dot(o_gradient.data(), Value(key), d_v_) - mean;
      const float factor = common_.scale * derivative * weight * excess;
      AddScaled(factor, Key(key), q_gradient.data(), d_);
      AddScaled(factor, q.data(), Key(sequence_.keys + key), d_);
      AddScaled(weight, o_gradient.data(), Value(sequence_.keys + key), d_v_);
    });
    Store(q_gradient.data(), RowOf(all_.q_gradient, head, query), d_);
  }

  const CpuArguments& all_;
  const Arguments& common_;
  const Traits& traits_;
  const Sequence sequence_;
  const int head_;
  const int d_;
  const int d_v_;
  float* const scores_;
  float* const rows_;
};

}  // namespace

extern "C" void Attend(const CpuArguments* arguments, i64 block, i64 blocks) {
  const int heads = arguments->common.heads_kv;
  for (i64 index = block; index < i64{arguments->common.sequences} * heads; index += blocks) {
    Group(*arguments, static_cast<int>(index / heads), static_cast<int>(index % heads),
          arguments->scratch + block * arguments->floats_per_block)
        .Run();
  }
}

}  // namespace tilesmith::attention
