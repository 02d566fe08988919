#include "kernels/problem/problem.h"

#include <random>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"

namespace tilesmith {
namespace {

absl::StatusOr<v1::Problem> Parse(const std::string& text) {
  v1::Problem problem;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &problem)) << text;
  return Canonicalize(problem);
}

std::string HexKey(const std::string& text) {
  const ProblemKey key = KeyOf(*Parse(text));
  return absl::BytesToHexString({key.data(), key.size()});
}

std::string Gemm(std::string_view more) {
  return absl::StrCat("gemm { m: 16 n: 24 k: 32 dtype: BF16 ", more, " }");
}

// Databases hold these.
TEST(GemmKey, NeverChanges) {
  EXPECT_EQ(HexKey(Gemm("")), "df9ed49637f71affcb2f6191a91ee718");
  EXPECT_EQ(HexKey(Gemm("batch: 3 b { transposed: true } addend: BIAS activation: SILU")),
            "1d6e2c07f9e26eb7d535efd7344f744c");
  EXPECT_EQ(HexKey(Gemm("") + "range { size: 'm' min: 1 } numerics { batch_invariant: true }"),
            "d3d64e063fc9a04071c8f5862f662fce");
}

TEST(GemmKey, IgnoresDefaultsThatAreSpelledOut) {
  EXPECT_EQ(HexKey(Gemm("batch: 1 a { leading_stride: 32 batch_stride: 7 alignment_bytes: 256 }"
                        "c { dtype: BF16 }") +
                   "numerics { allow_tf32: true }"),
            HexKey(Gemm("")));
}

TEST(GemmKey, TellsEveryDifferenceApart) {
  std::set<std::string> keys;
  for (const char* more : {"",
                           "batch: 0",
                           "batch: 2",
                           "batch: 2 a { batch_stride: 0 }",
                           "batch: 2 b { batch_stride: 0 }",
                           "a { transposed: true }",
                           "b { transposed: true }",
                           "c { transposed: true }",
                           "a { leading_stride: 40 }",
                           "b { leading_stride: 40 }",
                           "a { alignment_bytes: 2 }",
                           "c { dtype: FP32 }",
                           "b { dtype: INT8 }",
                           "b { dtype: INT8 } b_scaling: PER_ROW",
                           "alpha_beta: true",
                           "addend: BIAS",
                           "addend: MATRIX",
                           "activation: RELU",
                           "second_k: 2",
                           "groups: 2"}) {
    EXPECT_TRUE(keys.insert(HexKey(Gemm(more))).second) << more;
  }
}

TEST(Canonicalize, NamesTheFieldThatIsWrong) {
  for (const auto& [text, field] : std::vector<std::pair<std::string, std::string>>{
           {"gemm { m: -1 n: 1 k: 1 dtype: BF16 }", "gemm.m"},
           {"gemm { m: 1 n: 1 k: 4000000000 dtype: BF16 }", "gemm.k"},
           {"gemm { m: 2000000000 n: 2000000000 k: 2000000000 dtype: BF16 }", "overflows"},
           {"gemm { m: 1 n: 1 k: 1 }", "gemm.dtype"},
           {Gemm("a { leading_stride: 31 }"), "gemm.a.leading_stride"},
           {Gemm("batch: 2 c { batch_stride: 5 }"), "gemm.c.batch_stride"},
           {Gemm("b { dtype: FP16 }"), "gemm.b.dtype"},
           {Gemm("a_scaling: PER_ROW"), "gemm.a_scaling"},
           {Gemm("activation: 77"), "gemm.activation"},
           {Gemm("") + "range { size: 'x' min: 1 }", "range.size"}}) {
    const absl::Status status = Parse(text).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status) && absl::StrContains(status.message(), field))
        << text << ": " << status;
  }
}

TEST(Canonicalize, RefusesAFieldThatItDoesNotKnow) {
  v1::Problem problem = *Parse(Gemm(""));
  ASSERT_TRUE(problem.mutable_gemm()->MergeFromString("\xF8\x07\x01"));
  EXPECT_TRUE(absl::IsInvalidArgument(Canonicalize(problem).status()));
}

TEST(Canonicalize, KeepsWhereEveryElementLiesAndIsIdempotent) {
  std::mt19937 random(1);
  const auto small = [&] { return static_cast<int64_t>(random() % 5); };
  int accepted = 0;
  for (int i = 0; i < 5000; ++i) {
    v1::Problem problem = *Parse(Gemm(""));
    v1::Gemm& gemm = *problem.mutable_gemm();
    gemm.set_m(1 + small());
    gemm.set_n(1 + small());
    gemm.set_k(1 + small());
    gemm.set_batch(1 + small() / 2);
    for (v1::Matrix* matrix : {gemm.mutable_a(), gemm.mutable_b(), gemm.mutable_c()}) {
      matrix->set_transposed(small() < 2);
      if (small() < 2) matrix->set_leading_stride(small() + 2);
      if (small() < 2) matrix->set_batch_stride(small() * small());
    }
    const absl::StatusOr<v1::Problem> canonical = Canonicalize(problem);
    if (!canonical.ok()) continue;
    ++accepted;
    ASSERT_EQ(KeyOf(*Canonicalize(*canonical)), KeyOf(*canonical)) << problem.DebugString();
    for (int operand = 0; operand < 3; ++operand) {
      const Tensor before = OperandsOf(problem)[operand];
      const Tensor after = OperandsOf(*canonical)[operand];
      ASSERT_TRUE(before.rows.Is(1) || after.row_stride.Is(before.row_stride.typical()));
      ASSERT_TRUE(before.batch.Is(1) || after.batch_stride.Is(before.batch_stride.typical()));
    }
  }
  EXPECT_GT(accepted, 1000);
}

TEST(SplitRange, CoversEverySizeOnce) {
  std::mt19937 random(2);
  for (int i = 0; i < 300; ++i) {
    v1::Problem problem = *Parse(Gemm("") + "range { size: 'm' min: 1 }");
    v1::SizeRange& range = *problem.mutable_range();
    range.set_min(1 + static_cast<int64_t>(random() % (1U << random() % 14)));
    if (i % 4 != 0) range.set_max(range.min() + 1 + static_cast<int64_t>(random() % 6000));
    int64_t next = range.min();
    for (const v1::Problem& part : SplitRange(*Canonicalize(problem))) {
      ASSERT_EQ(part.has_range() ? part.range().min() : part.gemm().m(), next);
      ASSERT_EQ(SplitRange(part).size(), 1);
      next = 1 + (part.has_range() ? LargestSize(part.range()) : part.gemm().m());
    }
    ASSERT_EQ(next - 1, LargestSize(range));
  }
}

TEST(Counts, AreExact) {
  const v1::Problem problem = *Parse(Gemm("batch: 3 b { batch_stride: 0 } second_k: 8"));
  EXPECT_EQ(DenseFlops(problem), 2 * 3 * 16 * 24 * 40);
  EXPECT_EQ(LeastBytes(problem), 2 * (3 * 16 * 32 + 32 * 24 + 3 * 16 * 24 + 3 * 8 * (16 + 24)));
  EXPECT_TRUE(IsEmpty(*Parse("gemm { m: 0 n: 5 k: 5 dtype: BF16 }")));
  EXPECT_FALSE(IsEmpty(*Parse("gemm { m: 5 n: 5 k: 0 dtype: BF16 }")));
}

TEST(Expr, AgreesWithIntegersAtEverySize) {
  const Expr size = Expr::LaunchSize(100, 1000);
  const Expr built = Min(RoundUp(size * 3 + 5, 16), 2000) + Max(CeilDiv(size, 7), 9);
  for (int64_t value = 1; value <= 1000; ++value) {
    EXPECT_EQ(Evaluate(built.ToProto(), {value}),
              std::min<int64_t>(RoundUp(value * 3 + 5, 16), 2000) +
                  std::max<int64_t>(CeilDiv(value, 7), 9));
  }
  EXPECT_EQ(built.typical(), 335);
  EXPECT_EQ(Evaluate((size * size).ToProto(), {int64_t{1} << 40}), std::nullopt);
}

}  // namespace
}  // namespace tilesmith
