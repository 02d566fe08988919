#include "client/formats/shape_file.h"

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/formats/answer_csv.h"
#include "client/formats/csv.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/problem/problem.h"
#include "rapidcheck.h"

namespace tilesmith {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Lines = std::vector<std::string>;

constexpr std::string_view kClean =
    "name,class,dtype,batch,m,n,k,layout\n"
    "qkv,decode,bf16,1,16,6144,4096,nt\n"
    "scores,batched,fp16,32,1..512,64,128,tn\n";

// A line for each shape, or the one line of the refusal.
Lines Read(std::string_view bytes) {
  const absl::StatusOr<ShapeFile> file = ParseShapeFile(bytes);
  if (!file.ok()) return {std::string(file.status().message())};
  Lines lines;
  for (const Shape& shape : file->shapes) {
    lines.push_back(absl::StrCat(shape.name, "=", Describe(shape.problem)));
  }
  return lines;
}

TEST(ShapeFileTest, ReadsAWorkload) {
  EXPECT_THAT(Read(kClean), ElementsAre("qkv=gemm 16x6144x4096 bf16 nt",
                                        "scores=gemm 1..512x64x128 fp16 tn batch=32"));
}

TEST(ShapeFileTest, ReadsASpreadsheetsCopyLikeTheCleanFile) {
  EXPECT_EQ(Read("\ufeffsep=;\r\n"
                 "\"Shapes, March\";;;;;;;;\r\n"
                 ";;;;;;;;\r\n"
                 " Name ;CLASS;DType;Batch;M;N;K;Layout;\r\n"
                 "\"qkv\";decode; BF16 ;;16,0;\"6144\";4096\u00a0;NT;\r\n"
                 "\r\n"
                 "scores;batched;Float16;32;1..512;64;128;tn"),
            Read(kClean));
}

TEST(ShapeFileTest, ReportsTheColumnsThatItIgnores) {
  const auto file = ParseShapeFile("m,n,k,Data Type,class,\n1,2,3,fp16,mid,x\n");
  ASSERT_TRUE(file.ok()) << file.status();
  EXPECT_THAT(file->ignored_columns, ElementsAre("Data Type"));
}

TEST(ShapeFileTest, ReadsJsonLinesWithAndWithoutNames) {
  EXPECT_THAT(Read("\ufeff{\"gemm\": {\"m\": 1, \"n\": \"2\", \"k\": 3, \"dtype\": \"FP32\"}}\r\n\n"
                   R"({"name": "x", "problem": {"gemm": {"n": 2, "k": 3, "dtype": "BF16"},)"
                   R"( "range": {"size": "m", "min": 4}}})"),
              ElementsAre("=gemm 1x2x3 fp32 nn", "x=gemm 4..x2x3 bf16 nn"));
}

TEST(ShapeFileTest, RefusalsNameTheLineAndTheCause) {
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {"\ufeff \n", "it is empty"},
           {"m,n,k\n,,\n", "a header but no problems"},
           {"1,2,3\n", "it has no header"},
           {"Title\nm;n;depth\n1;2;3\n", "line 2: the header lacks k"},
           {"m,n,k,M\n1,2,3,4\n", "line 1: two columns are named m"},
           {"m,n,k\n1,2,3\n\n1,-2,3\n", "line 4: gemm.n: -2 is negative"},
           {"name,m,n,k\n\"a\nb\",1,2,3\nc,1,2,x\n", "line 4: k: \"x\" is not a whole number"},
           {"name,m,n,k\na,1,2,3\nTotal,1,2,3\n", "line 3: it looks like a row of totals"},
           {"[\n  {\"gemm\": {}}\n]", "write each problem on one line"},
           {"m,n,k\n1,4,096,3\n", "line 2: it has 4 cells, but the header has 3"},
           {"m,n,k,dtype\n1,2,3\n", "line 2: it ends before the column dtype"},
           {"m,n,k\n\"1,2,3\n", "line 2: a quote is never closed"},
           {"m,n,k\n\"1\"2,2,3\n", "line 2: \"2\" follows a closing quote"},
           {"name,m,n,k\ngr\xf6sse,1,2,3\n", "it is not UTF-8 text"},
           {std::string("m\0,\0n\0,\0k\0", 10), "it is not UTF-8 text"},
           {R"({"gemm": {"m": 1, "fused": true}})", "fused"},
           {R"({"gemm": {"m": 1, "dtype": "FP64"}})", "FP64"},
           {"\n{\"gemm\": {\"m\": -1, \"dtype\": \"BF16\"}}", "line 2: gemm.m: -1 is negative"},
           {"{\n\"gemm\": {}\n}", "write each problem on one line"},
       }) {
    EXPECT_THAT(Read(bytes), ElementsAre(HasSubstr(cause)));
  }
}

TEST(ShapeFileTest, RefusesWhatIsPastALimit) {
  std::string rows = "m,n,k\n";
  for (size_t i = 0; i < kMaxShapes; ++i) rows += "1,2,3\n";
  EXPECT_EQ(Read(rows).size(), kMaxShapes);
  EXPECT_THAT(Read(rows + "1,2,3\n"), ElementsAre(HasSubstr("more than 100000 problems")));
  EXPECT_THAT(Read("m,n,k\n" + std::string(kMaxCsvColumns, ',')),
              ElementsAre("line 2: more than 16384 columns"));
  EXPECT_THAT(Read("name,m,n,k\n" + std::string(kMaxShapeNameBytes + 1, 'a') + ",1,2,3"),
              ElementsAre("line 2: name: it is longer than 256 bytes"));
  EXPECT_EQ(ReadShapeFile("/dev/zero").status().message(),
            "/dev/zero: it is larger than 16 MiB; split it");
}

TEST(ShapeFileTest, NamesAFileThatCannotBeRead) {
  EXPECT_THAT(ReadShapeFile("absent.csv").status().message(),
              HasSubstr("absent.csv: cannot open it: No such file"));
  EXPECT_THAT(ReadShapeFile(".").status().message(), HasSubstr("Is a directory"));
}

std::string OneOf(const Lines& choices) { return *rc::gen::elementOf(choices); }
int Between(int least, int end) { return *rc::gen::resize(100, rc::gen::inRange(least, end)); }

// The properties' seed is in BUILD.
TEST(ShapeFileTest, HowATableIsSavedNeverChangesItsProblems) {
  EXPECT_TRUE(rc::check([] {
    std::vector<Lines> rows = {{"name", "m", "n", "k", "dtype", "layout"}};
    Lines expected;
    for (int i = Between(1, 6); i > 0; --i) {
      const Lines row = {OneOf({"", "m", "a,b;c", "say \"k\"", "two\nlines", "größe"}),
                         absl::StrCat(Between(0, 9999)),
                         absl::StrCat(Between(1, 99), OneOf({"", "..", "..512"})),
                         absl::StrCat(Between(0, 9999)),
                         OneOf({"fp16", "bf16", "fp32"}),
                         OneOf({"nn", "nt", "tn", "tt"})};
      expected.push_back(absl::StrCat(row[0], "=gemm ", row[1], "x", row[2], "x", row[3], " ",
                                      row[4], " ", row[5]));
      rows.push_back(row);
    }
    const std::string delimiter = OneOf({",", ";", "\t"});
    const std::string ending = OneOf({"\n", "\r\n", "\r"});
    const int column_order = Between(0, 720);
    std::string bytes = OneOf({"", "\ufeff"}) + OneOf({"", "My shapes" + delimiter + ending});
    for (Lines row : rows) {
      for (size_t i = 0; i < row.size(); ++i) {
        if (i > 0 && Between(0, 2)) absl::AsciiStrToUpper(&row[i]);
        if (row[i].find_first_of(",;\"\n") != std::string::npos || Between(0, 2)) {
          row[i] = "\"" + absl::StrReplaceAll(row[i], {{"\"", "\"\""}}) + "\"";
        }
        row[i] = absl::StrCat(OneOf({"", "  "}), row[i], OneOf({"", " "}));
      }
      std::ranges::shuffle(row, std::mt19937(column_order));
      absl::StrAppend(&bytes, absl::StrJoin(row, delimiter), ending,
                      OneOf({"", ending, absl::StrCat(delimiter, delimiter, ending)}));
    }
    RC_LOG(bytes);
    RC_ASSERT(Read(bytes) == expected);
  }));
}

TEST(ShapeFileTest, ADamagedFileGivesCanonicalProblemsOrARefusal) {
  EXPECT_TRUE(rc::check([] {
    std::string bytes(kClean);
    for (int i = Between(1, 5); i > 0; --i) {
      bytes.replace(Between(0, bytes.size()), Between(0, 3),
                    OneOf({"", "\"", ",", ";", "\n", "\r", "..", "-", "9999999999", "\xc2", "{"}));
    }
    const absl::StatusOr<ShapeFile> file = ParseShapeFile(bytes);
    if (!file.ok()) {
      RC_ASSERT(absl::IsInvalidArgument(file.status()));
      return;
    }
    RC_ASSERT(!file->shapes.empty());
    for (const Shape& shape : file->shapes) {
      RC_ASSERT(Canonicalize(shape.problem).value().SerializeAsString() ==
                shape.problem.SerializeAsString());
    }
  }));
}

Lines ProblemsOfLog(const std::string& text) {
  const absl::StatusOr<ShapeFile> file = ParseShapeFile(text);
  if (!file.ok()) return {std::string(file.status().message())};
  Lines problems;
  for (const Shape& shape : file->shapes) problems.push_back(Describe(shape.problem));
  return problems;
}

TEST(BlasLogTest, ReadsTunableOpFilesAsRowMajorProblems) {
  EXPECT_THAT(
      ProblemsOfLog("Validator,PT_VERSION,2.4.0\r\n"
                    "GemmTunableOp_Half_TN,tn_96_8_32,Default,inf\r\n"
                    "GemmAndBiasTunableOp_BFloat16_TN,tn_96_8_32_ld_40_48_104,Default,0.1\r\n"),
      ElementsAre("gemm 8x96x32 fp16 nt", "gemm 8x96x32 bf16 nt lda=48 ldb=40 ldc=104 +bias"));
  EXPECT_THAT(
      ProblemsOfLog("GemmStridedBatchedTunableOp_tf32_NT,nt_96_8_32_B_5_ld_96_8_96\n"
                    "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,"
                    "tn_96_16_32_ld_32_32_96_rw_1_bias_None\n"),
      ElementsAre(
          "gemm 8x96x32 fp32 tn batch=5 tf32",
          "gemm 16x96x32 fp8_e5m2 nt b=fp8_e4m3 out=fp16 a_scaling=per_row b_scaling=per_row"));
}

TEST(BlasLogTest, RefusesTunableOpLinesThatItCannotExpress) {
  EXPECT_THAT(ProblemsOfLog("Validator,A,1\nGemmTunableOp_double_NN,nn_1_2_3"),
              ElementsAre(HasSubstr("line 2: type: \"double\"")));
  for (const std::string key : {"", "nn_1_2", "nn_1_2_3_B", "nn_1_2_3_ld_4", "nn_1_2_3_new_1"}) {
    EXPECT_THAT(ProblemsOfLog("GemmTunableOp_Half_NN," + key),
                ElementsAre(HasSubstr("line 1: key")));
  }
  EXPECT_THAT(ProblemsOfLog("Validator,A,1\n"), ElementsAre(HasSubstr("no GEMM")));
}

TEST(BlasLogTest, ReadsHipblasltBenchAsRowMajorProblems) {
  const std::string header =
      "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,beta,ldb,ldd,a_type,b_type,d_type,"
      "activation_type,bias_vector,us\n";
  const std::string row = "T,N,0,1,96,8,32,1,40,0,32,96,bf16_r,bf16_r,f32_r,relu,1,3.5\n";
  EXPECT_THAT(ProblemsOfLog("Git Version: 1\n    " + header + "    " + row + "[0]:" + header +
                            "N,N,0,2,96,8,32,2,96,1,32,96,f16_r,f16_r,f16_r,none,0,3.5\n"),
              ElementsAre("gemm 8x96x32 bf16 nt out=fp32 ldb=40 +bias relu",
                          "gemm 8x96x32 fp16 nn batch=2 alpha_beta +matrix"));
  EXPECT_THAT(ProblemsOfLog(header + "T,N,0\n"), ElementsAre(HasSubstr("line 2: it has 3 cells")));
  EXPECT_THAT(ProblemsOfLog(header + row + row),
              ElementsAre(HasSubstr("line 3: it has no header")));
  EXPECT_THAT(ProblemsOfLog(header + "T,N,1" + row.substr(5)),
              ElementsAre(HasSubstr("line 2: grouped_gemm")));
}

v1::PackContents EntriesOf(std::string_view text) {
  v1::PackContents contents;
  const ShapeFile file = ParseShapeFile(text).value();
  for (const Shape& shape : file.shapes) {
    v1::PackContents::Entry& entry = *contents.add_entries();
    *entry.mutable_problem() = shape.problem;
    entry.mutable_answer()->set_name(shape.name);
  }
  return contents;
}

TEST(AnswerCsvTest, ReadsBackAsTheSameProblemsAndNames) {
  for (const char* text :
       {"name,m,n,k,batch,dtype,layout,a_scaling,b_batch_stride,c_transposed,a_alignment_bytes\n"
        "\"a, \"\"b\"\"\nc\",0,8,4,0,fp16,tn,,,,\n"
        "''=own,9..,8,4,2,fp8_e4m3,nt,per_row,0,true,4\n"
        "'quoted',3,8,4,1..8,,,,,,\n",
        "batch,in_channels,out_channels,extent,kernel,padding,groups,pass,dtype,allow_tf32\n"
        "2,4,8,9x7,1x3,0x1,2,input_gradient,fp32,true\n"
        "0,4,8,9,3,,,,,\n"}) {
    const v1::PackContents contents = EntriesOf(text);
    EXPECT_EQ(EntriesOf(AnswersAsCsv(contents).value()).SerializeAsString(),
              contents.SerializeAsString())
        << text;
  }
}

TEST(AnswerCsvTest, FormulasStayText) {
  v1::PackContents contents = EntriesOf("m,n,k\n1,2,3\n");
  v1::Answer& answer = *contents.mutable_entries(0)->mutable_answer();
  for (const std::string formula : {"=A1", "+A1", "-A1", "@A1", " =A1", "\t=A1", "\r=A1"}) {
    answer.set_name(formula);
    answer.set_target(formula);
    const std::string csv = AnswersAsCsv(contents).value();
    EXPECT_NE(csv.find("'" + formula), csv.rfind("'" + formula)) << csv;
  }
}

TEST(AnswerCsvTest, RefusesAMixOfOperations) {
  v1::PackContents contents = EntriesOf("m,n,k\n1,2,3\n");
  contents.MergeFrom(EntriesOf("batch,in_channels,out_channels,extent,kernel\n1,2,3,4,1\n"));
  EXPECT_THAT(AnswersAsCsv(contents).status().message(), testing::HasSubstr("--operation"));
}

}  // namespace
}  // namespace tilesmith
