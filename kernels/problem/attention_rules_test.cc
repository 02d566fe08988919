#include <random>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "kernels/problem/attention_counts.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

constexpr std::string_view kOpenRange = "range { size: 'seq_kv' min: 1 }";

// `fields` and `rest` are merged into 2 sequences of 30 queries and 50 keys, in 4 heads of 16.
absl::StatusOr<v1::Problem> Attention(std::string_view fields, std::string_view rest = "") {
  v1::Problem problem;
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(
      absl::StrCat("attention { batch: 2 heads_q: 4 seq_q: 30 seq_kv: 50 head_dim: 16 dtype: BF16 ",
                   fields, " } ", rest),
      &problem));
  return Canonicalize(problem);
}

std::string Key(std::string_view fields, std::string_view rest = "") {
  const ProblemKey key = KeyOf(Attention(fields, rest).value());
  return absl::BytesToHexString({key.data(), key.size()});
}

std::vector<std::string> Operands(const v1::Problem& problem) {
  std::vector<std::string> lines;
  for (const Tensor& tensor : OperandsOf(problem)) {
    lines.push_back(absl::StrCat(tensor.role == Tensor::Role::kOutput ? "-> " : "", tensor.name,
                                 " ", tensor.SpanBytes().typical()));
  }
  return lines;
}

TEST(AttentionRulesTest, KeysNeverChange) {
  EXPECT_EQ(Key(""), "b795932b509d456d3e0a395f81287ece");
  EXPECT_EQ(
      Key("heads_kv: 2 value_dim: 24 dtype: FP16 log_sum_exp: true causal: TOP_LEFT window: 9 "
          "paging { page_size: 16 pages: 99 } alibi: true softcap: true q { token_stride: 24 }"
          "block_mask { per_batch: true per_head: true percent_kept: 30 partial_blocks: 2 } "
          "k { head_stride: 512 } o { batch_stride: 8000 } bias { head_stride: 0 }",
          "range { size: 'seq_kv' min: 3 max: 77 }"),
      "555bb9c63a0156b03663e384d080cc6b");
  EXPECT_EQ(Key("pass: BACKWARD packed { query_tokens: 40 key_tokens: 70 }",
                "numerics { allow_nondeterminism: true }"),
            "705c92d60ea561b4cb6e94a67d21bc11");
  EXPECT_EQ(Key("seq_q: 50 document: 7"), "b7d68a997dc3878405e18af02efbbdba");
  EXPECT_EQ(Key("key_lengths: true"), "48a2fb2116f8756048f1aa798c9dc6ba");
}

TEST(AttentionRulesTest, SpellingsOfOneProblemShareAKey) {
  for (const auto& [plain, other] : {
           std::pair{"", "heads_kv: 4 value_dim: 16 v {} q { token_stride: 16 head_stride: 480 }"},
           {"k { head_stride: 16 token_stride: 64 }",
            "k { head_stride: 16 token_stride: 64 batch_stride: 3200 }"},
           {"seq_q: 1", "seq_q: 1 causal: BOTTOM_RIGHT q { head_stride: 16 token_stride: 64 }"},
           {"causal: BOTTOM_RIGHT", "causal: BOTTOM_RIGHT window: 50"},
           {"causal: TOP_LEFT", "causal: TOP_LEFT window: 30"},
           {"seq_q: 50 causal: BOTTOM_RIGHT", "seq_q: 50 causal: TOP_LEFT document: 50"},
           {"paging { page_size: 32 }", "paging { page_size: 32 pages: 4 } key_lengths: true"},
           {"block_mask { percent_kept: 40 }", "block_mask { percent_kept: 42 }"},
           {"pass: BACKWARD", "pass: BACKWARD log_sum_exp: true"},
           {"seq_kv: 30 packed { query_tokens: 35 key_tokens: 35 }",
            "batch: 9 packed { query_offsets: [0, 5, 35] }"},
       }) {
    EXPECT_EQ(Key(plain), Key(other)) << other;
  }
  EXPECT_EQ(Key(""), Key("", "numerics { allow_nondeterminism: true allow_tf32: true }"));
}

TEST(AttentionRulesTest, MasksThatHideSomethingAreKept) {
  std::set<std::string> keys;
  for (const char* fields :
       {"", "causal: BOTTOM_RIGHT", "causal: TOP_LEFT", "causal: BOTTOM_RIGHT window: 49",
        "causal: TOP_LEFT window: 29", "seq_q: 1", "seq_q: 1 causal: TOP_LEFT",
        "seq_q: 1 causal: BOTTOM_RIGHT window: 49", "seq_q: 50 key_lengths: true causal: TOP_LEFT",
        "seq_q: 50 key_lengths: true causal: BOTTOM_RIGHT", "bias {}", "bias { batch_stride: 0 }",
        "block_mask {}"}) {
    EXPECT_TRUE(keys.insert(Key(fields)).second) << fields;
  }
}

TEST(AttentionRulesTest, ABadProblemNamesItsField) {
  for (const auto& [fields, field] : {
           std::pair{"heads_kv: 3", "heads_q: 4 is no multiple of heads_kv, 3"},
           {"packed { query_offsets: [0, 9, 7] }", "packed.query_offsets: they fall from 9 to 7"},
           {"packed { query_offsets: [0, 1] key_offsets: [0, -1] }",
            "packed.key_offsets: they fall"},
           {"packed { query_offsets: [3, 9] }", "packed.query_offsets: they do not start"},
           {"packed { query_offsets: [0, 1] key_offsets: [0, 1, 2] }", "packed.key_offsets"},
           {"packed { query_tokens: 61 key_tokens: 9 }", "packed.query_tokens"},
           {"packed { query_tokens: 60 }", "packed.key_tokens"},
           {"packed { query_offsets: [0, 1] } key_lengths: true", "packed: it does not go with"},
           {"packed { query_offsets: [0, 1] } bias {}", "bias"},
           {"dtype: FP32", "dtype"},
           {"head_dim: 20", "head_dim"},
           {"value_dim: 264", "value_dim"},
           {"seq_kv: 536870912", "seq_kv"},
           {"batch: -1", "batch"},
           {"window: 4", "window"},
           {"document: 4", "document"},
           {"seq_q: 50 document: 4 block_mask {}", "document: it does not go with block_mask"},
           {"pass: BACKWARD paging { page_size: 16 }", "pass"},
           {"paging { page_size: 24 }", "paging.page_size"},
           {"block_mask { percent_kept: 101 }", "block_mask.percent_kept"},
           {"q { token_stride: 20 }", "q.token_stride"},
           {"k { batch_stride: 0 }", "k.batch_stride"},
           {"o { head_stride: 472 }", "o.head_stride"},
           {"bias { head_stride: -1 }", "bias.head_stride"},
       }) {
    EXPECT_THAT(Attention(fields).status().message(),
                StartsWith(absl::StrCat("attention.", field)));
  }
  EXPECT_THAT(Attention("batch: 500000000").status().message(),
              StartsWith("attention: its queries"));
  EXPECT_THAT(Attention("seq_q: 200000000 seq_kv: 500000000").status().message(),
              StartsWith("attention: the FLOP count"));
  EXPECT_THAT(Attention("", "range { size: 'seq_q' min: 1 }").status().message(),
              StartsWith("range.size"));
  EXPECT_THAT(Attention("", "range { size: 'seq_kv' min: 1 max: 536870912 }").status().message(),
              StartsWith("range.max"));
  EXPECT_THAT(Attention("k { head_stride: 800 }", kOpenRange).status().message(),
              StartsWith("attention.k.head_stride"));
}

TEST(AttentionRulesTest, ListsOperandsInLaunchOrder) {
  EXPECT_THAT(
      Operands(*Attention("heads_kv: 1 paging { page_size: 32 } bias { batch_stride: 0 } "
                          "block_mask { per_head: true partial_blocks: 1 } alibi: true")),
      ElementsAre("q 7680", "k 4096", "v 4096", "-> o 7680", "key_lengths 8", "page_table 16",
                  "block_mask 16", "partial_masks 2048", "bias 12000", "alibi_slopes 16"));
  EXPECT_THAT(
      Operands(*Attention("pass: BACKWARD value_dim: 8 packed { query_offsets: [0, 4, 10] }")),
      ElementsAre("q 1280", "k 1280", "v 640", "o 640", "lse 160", "o_gradient 640",
                  "-> q_gradient 1280", "-> k_gradient 1280", "-> v_gradient 640",
                  "query_offsets 12", "key_offsets 12"));
  EXPECT_THAT(ScalarsOf(*Attention("softcap: true")), ElementsAre("scale", "softcap"));
}

TEST(AttentionRulesTest, IsEmptyOnlyIfNothingIsWritten) {
  EXPECT_TRUE(IsEmpty(*Attention("seq_q: 0")));
  EXPECT_FALSE(IsEmpty(*Attention("seq_kv: 0")));
  EXPECT_FALSE(IsEmpty(*Attention("seq_q: 0 pass: BACKWARD")));
}

TEST(AttentionRulesTest, ARangeKeepsItsOperandsAtEverySize) {
  const v1::Problem ranged = *Attention("k { token_stride: 24 } bias {}", kOpenRange);
  EXPECT_EQ(SplitRange(ranged).size(), 4);
  for (const int64_t size : {1, 2, 77}) {
    const std::vector<Tensor> fixed = OperandsOf(AtSize(ranged, size));
    ASSERT_EQ(fixed.size(), OperandsOf(ranged).size());
    for (size_t i = 0; i < fixed.size(); ++i) {
      EXPECT_EQ(Evaluate(OperandsOf(ranged)[i].SpanBytes().ToProto(), {size}),
                fixed[i].SpanBytes().typical())
          << fixed[i].name << " at " << size;
    }
  }
}

TEST(AttentionRulesTest, CountsKnownValues) {
  EXPECT_EQ(DenseFlops(*Attention("batch: 1 heads_q: 12 seq_q: 64 seq_kv: 64 head_dim: 64")),
            12'582'912);
  const v1::Problem causal = *Attention(
      "batch: 1 heads_q: 32 heads_kv: 8 seq_q: 8192 seq_kv: 8192 head_dim: 128 causal: TOP_LEFT");
  EXPECT_EQ(DenseFlops(causal), 1'099'511'627'776);
  EXPECT_EQ(UsefulFlops(causal), 549'822'922'752);
  EXPECT_EQ(2 * DenseFlops(*Attention("pass: BACKWARD")), 5 * DenseFlops(*Attention("")));
  // Q and O have one row for each head, and K and V the window's ten.
  EXPECT_EQ(LeastBytes(*Attention("seq_q: 1 causal: BOTTOM_RIGHT window: 10")), 8 * 22 * 32);
}

TEST(AttentionRulesTest, UsefulFlopsAreThoseOfThePairsThatRandomMasksKeep) {
  std::mt19937 random(4);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (int trial = 0; trial < 500; ++trial) {
    const int queries = below(12);
    const int document = below(2) * below(13);
    const int keys = document > 0 ? queries : below(12);
    const int causal = below(3);
    const int window = causal > 0 ? below(13) : 0;
    uint64_t pairs = 0;
    for (int q = 0; q < queries; ++q) {
      for (int k = 0; k < keys; ++k) {
        const int behind = q - k + (causal == v1::Attention::TOP_LEFT ? 0 : keys - queries);
        const bool hidden = (causal > 0 && behind < 0) || (window > 0 && behind >= window) ||
                            (document > 0 && q / document != k / document);
        pairs += hidden ? 0 : 1;
      }
    }
    const std::string fields =
        absl::StrCat("seq_q: ", queries, " seq_kv: ", keys, " causal: ", causal,
                     " window: ", window, " document: ", document);
    const v1::Problem problem = Attention(fields).value();
    EXPECT_EQ(UsefulFlops(problem), pairs * 8 * 4 * 16) << fields;
    EXPECT_EQ(KeyOf(Canonicalize(problem).value()), KeyOf(problem)) << fields;
  }
}

TEST(AttentionRulesTest, TypicalLengthsAddUpAndStayInBounds) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto count = static_cast<int64_t>(1 + random() % 20);
    const auto longest = static_cast<int64_t>(random() % 40);
    const auto total = static_cast<int64_t>(longest + random() % ((count - 1) * longest + 1));
    int64_t sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t length = TypicalLength(i, count, total, longest);
      ASSERT_TRUE(length >= 0 && length <= longest) << length << " of at most " << longest;
      sum += length;
    }
    ASSERT_EQ(sum, total);
  }
}

}  // namespace
}  // namespace tilesmith
