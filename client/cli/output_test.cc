#include "client/cli/output.h"

#include "client/cli/progress_bar.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace tilesmith {
namespace {

using ::testing::HasSubstr;

v1::Answer MeasuredAnswer() {
  v1::Answer answer;
  answer.set_name("größe\x1b[2J");
  answer.set_source(v1::Answer::MEASURED);
  answer.mutable_config()->set_family("hopper");
  for (const char* name : {"d", "b", "a", "c"}) {
    (*answer.mutable_config()->mutable_parameters())[name] = name[0] - 'a';
  }
  answer.mutable_latency()->set_us(12.5);
  answer.mutable_latency()->set_low_us(9.5);
  answer.mutable_latency()->set_high_us(130);
  answer.mutable_vendor_latency()->set_us(15);
  answer.mutable_flops()->set_useful(2'000'000'000);
  return answer;
}

TEST(OutputTest, JsonHasProtoNamesDefaultsAndSortedMaps) {
  const std::string line = JsonLine(MeasuredAnswer());
  EXPECT_THAT(line, HasSubstr(R"("name":"größe\u001b[2J")"));
  EXPECT_THAT(line, HasSubstr(R"("source":"MEASURED","cached":false)"));
  EXPECT_THAT(line, HasSubstr(R"("parameters":{"a":0,"b":1,"c":2,"d":3})"));
  EXPECT_THAT(line, HasSubstr(R"("latency":{"us":12.5,"low_us":9.5,"high_us":130})"));
  EXPECT_THAT(line, HasSubstr(R"("flops":{"dense":"0","useful":"2000000000","executed":"0"})"));
  EXPECT_EQ(line.find('\n'), line.size() - 1);
}

TEST(OutputTest, JsonLeavesAbsentFieldsAbsent) {
  v1::Problem problem;
  problem.mutable_range()->set_size("m");
  problem.mutable_range()->set_min(1);
  EXPECT_EQ(JsonLine(problem), "{\"range\":{\"size\":\"m\",\"min\":\"1\"}}\n");
}

TEST(OutputTest, AFailureIsOneLineOfJson) {
  EXPECT_EQ(FailureLine("a\"b", absl::ResourceExhaustedError("too\nbig")),
            R"({"name":"a\"b","error":{"code":8,"message":"too\nbig"}})"
            "\n");
}

TEST(OutputTest, TheTableIsAlignedAndShowsControlCharacters) {
  v1::Problem problem;
  problem.mutable_gemm()->set_dtype(v1::BF16);
  AnswerTable table;
  EXPECT_EQ(table.Render(), "");
  table.Add(problem, MeasuredAnswer(), /*target=*/"");
  EXPECT_EQ(
      table.Render(),
      "name          problem               us  interval  TFLOP/s  vs vendor  source    config\n"
      "größe\\x1b[2J  gemm 0x0x0 bf16 nn  12.5  9.50-130      160      1.20x  measured  "
      "hopper a=0 b=1 c=2 d=3\n");
}

TEST(OutputTest, TheBarCountsTheSearchUnderWayAndFitsItsWidth) {
  v1::Progress search;
  search.set_measured(5);
  search.set_planned(10);
  search.set_best_us(3.14);
  EXPECT_EQ(ProgressLine(1, 2, "gemm", search, 80),
            "[###############.....] 1/2 gemm: 5/10, best 3.1 us");
  EXPECT_EQ(ProgressLine(0, 2, "gemm", {}, 26), "[....................] 0/2");
}

}  // namespace
}  // namespace tilesmith
