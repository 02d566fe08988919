// `tilesmith export`, and running from the packs that it writes.
#include <elf.h>

#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "client/formats/message_file.h"
#include "client/pack.h"
#include "gmock/gmock.h"
#include "kernels/runtime/discovery.h"
#include "tests/command_fixture.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using ::testing::Each;
using ::testing::HasSubstr;

v1::Problem Gemm(int64_t m) {
  v1::Problem problem;
  problem.mutable_gemm()->set_m(m);
  problem.mutable_gemm()->set_n(8);
  problem.mutable_gemm()->set_k(4);
  problem.mutable_gemm()->set_dtype(v1::FP32);
  return problem;
}

v1::Problem Gemms(int64_t least_m, int64_t most_m) {
  v1::Problem problem = Gemm(0);
  problem.mutable_range()->set_size("m");
  problem.mutable_range()->set_min(least_m);
  problem.mutable_range()->set_max(most_m);
  return problem;
}

std::string Built(const char* path) {
  return fs::path(std::getenv("TEST_SRCDIR")) / "tilesmith" / path;
}

std::vector<std::string> ExportedSymbols(const std::string& library) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(library.data());
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(&library[header.e_shoff]),
                           header.e_shnum);
  std::vector<std::string> names;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_DYNSYM) continue;
    const std::span symbols(reinterpret_cast<const Elf64_Sym*>(&library[section.sh_offset]),
                            section.sh_size / sizeof(Elf64_Sym));
    for (const Elf64_Sym& symbol : symbols) {
      if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) continue;
      names.emplace_back(&library[sections[section.sh_link].sh_offset + symbol.st_name]);
    }
  }
  return names;
}

class ExportTest : public CommandFixture {
 protected:
  void Export(const std::string& arguments) {
    const Outcome outcome = Run("export " + arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  std::string Refusal(const std::string& arguments) {
    const Outcome outcome = Run("export " + arguments);
    EXPECT_NE(outcome.status, 0) << arguments;
    return outcome.err;
  }

  static void Add(const v1::Problem& problem, const std::string& plan_id,
                  v1::PackContents& contents) {
    v1::PackContents::Entry& entry = *contents.add_entries();
    *entry.mutable_problem() = problem;
    entry.mutable_answer()->set_target("cpu");
    entry.mutable_answer()->set_plan_id(plan_id);
  }

  static absl::StatusOr<Pack> OpenBytes(const std::string& bytes) {
    WriteFile("bytes.pack", bytes);
    return Pack::Open("bytes.pack");
  }
};

TEST_F(ExportTest, APackRunsWithTheDatabaseDeleted) {
  WriteFile("shapes.csv", "m,n,k,dtype\n3,8,4,fp32\n1..16,8,4,fp32\n");
  const std::vector<v1::Answer> tuned = Tune("--file shapes.csv");
  ASSERT_EQ(tuned.size(), 2);
  Export("--pack all.pack");
  Export("--pack again.pack --target CPU --dtype fp32 --operation gemm");
  EXPECT_EQ(ReadFile("all.pack"), ReadFile("again.pack"));
  Export("gemm 3x8x4 --dtype fp32 --pack one.pack --device cpu");

  EXPECT_THAT(Refusal("gemm 1..17x8x4 --dtype fp32 --target cpu --pack all.pack"),
              HasSubstr("1..17x8x4 fp32 nn on cpu: it has no measured answer"));
  EXPECT_THAT(Refusal("--dtype fp16 --pack all.pack"), HasSubstr("no results match"));
  EXPECT_THAT(Refusal("--target cpu,h100 --pack all.pack"), HasSubstr("h100: no results match"));
  EXPECT_THAT(Refusal("--file shapes.csv --dtype fp32 --pack all.pack"), HasSubstr("or problems"));
  EXPECT_THAT(Refusal("--pack data"), HasSubstr("no regular file"));
  EXPECT_THAT(Refusal("--pack absent/all.pack"), HasSubstr("cannot write"));
  EXPECT_THAT(Refusal("--pack data/tilesmith/tilesmith.db"), HasSubstr("it is the database"));
  ASSERT_GT(fs::remove_all("data"), 0);
  fs::remove_all("cache");

  const std::string example = Built("client/examples/pack_example");
  const Outcome hit = Start("all.pack", example).Wait();
  EXPECT_EQ(hit.out, "The products are right\n") << hit.err;
  EXPECT_THAT(Start("one.pack", example).Wait().err, HasSubstr("no answer for gemm 1..16x8x4"));
  const Outcome mistakes = Start("one.pack", Built("tests/c_api_mistakes")).Wait();
  EXPECT_EQ(mistakes.status, 0) << mistakes.err;

  const Pack one = Pack::Open("one.pack").value();
  EXPECT_EQ(one.Find("cpu", Gemm(3)).value().plan_id(), tuned[0].plan_id());
  EXPECT_EQ(one.Find("cpu", Gemms(1, 16)).status().code(), StatusCode::kNotFound);

  const std::unique_ptr<Device> cpu = OpenDevice("cpu").value();
  const Kernel kernel = Pack::Open("all.pack").value().Load(*cpu, Gemms(1, 16)).value();
  for (const int64_t m : {1, 8, 9, 16}) {
    std::vector<float> a(m * 4, 2);
    std::vector<float> b(4 * 8, 3);
    std::vector<float> c(m * 8);
    const int64_t bytes = kernel.WorkspaceBytes({m}).value() + 1;
    const DeviceMemory workspace = cpu->Allocate(bytes).value();
    ASSERT_EQ(cpu->Fill(workspace.get(), 0, bytes), absl::OkStatus());
    ASSERT_EQ(kernel.Launch({.operands = {a.data(), b.data(), c.data()},
                             .sizes = {m},
                             .workspace = workspace.get(),
                             .workspace_bytes = bytes}),
              absl::OkStatus());
    EXPECT_THAT(c, Each(24));
  }
}

TEST_F(ExportTest, TuneReadsExportedCsvBack) {
  WriteFile("shapes.csv", "name,m,n,k,dtype\n=1+1,3,8,4,fp32\n");
  const std::vector<v1::Answer> tuned = Tune("--file shapes.csv");
  Export("--file shapes.csv --device cpu --csv out.csv");
  EXPECT_THAT(ReadFile("out.csv"), HasSubstr("\n'=1+1,3,8,4,fp32,nn,cpu,measured,"));
  const std::vector<v1::Answer> again = Tune("--file out.csv");
  ASSERT_EQ(again.size(), 1);
  EXPECT_TRUE(again[0].cached());
  EXPECT_EQ(again[0].name(), "=1+1");
  EXPECT_EQ(again[0].plan_id(), tuned.at(0).plan_id());

  Export("--jsonl out.jsonl");
  v1::PackContents::Entry entry;
  ASSERT_EQ(ParseJson(ReadFile("out.jsonl"), entry), absl::OkStatus());
  EXPECT_EQ(KeyOf(entry.problem()), KeyOf(Gemm(3)));
  EXPECT_EQ(entry.answer().plan_id(), again[0].plan_id());
  EXPECT_THAT(Refusal(""), HasSubstr("give one of"));
  EXPECT_THAT(Refusal("--csv a --jsonl b"), HasSubstr("give one of"));
}

TEST_F(ExportTest, AttentionIsTunedFromAFileAndReadBackFromItsExport) {
  WriteFile("shapes.csv",
            "name,pass,batch,heads_q,heads_kv,seq_q,seq_kv,head_dim,mask,mask_size,page_size\n"
            "train,bwd,1,2,1,9,9,8,window,4,\n"
            "decode,fwd,2,2,2,1,1..40,8,none,0,16\n");
  const std::vector<v1::Answer> tuned = Tune("--file shapes.csv");
  ASSERT_EQ(tuned.size(), 2);
  EXPECT_EQ(tuned[0].config().family(), "cpu_attention");
  EXPECT_EQ(tuned[0].flops().useful(), 2 * (1 + 2 + 3 + 6 * 4) * 2 * 5 * 8);
  Export("--file shapes.csv --device cpu --csv out.csv");
  const std::vector<v1::Answer> again = Tune("--file out.csv");
  ASSERT_EQ(again.size(), 2);
  EXPECT_TRUE(again[0].cached() && again[1].cached());
}

TEST_F(ExportTest, TheCLibraryExportsOnlyItsOwnSymbolsAndLinksNoGrpc) {
  const std::string library = ReadFile(Built("client/c/libtilesmith.so"));
  ASSERT_FALSE(library.empty());
  const std::vector<std::string> symbols = ExportedSymbols(library);
  EXPECT_THAT(symbols, testing::Contains("tilesmith_kernel_launch"));
  EXPECT_THAT(symbols, Each(testing::StartsWith("tilesmith_")));
  EXPECT_EQ(library.find("libgrpc"), std::string::npos);
  EXPECT_EQ(library.find("nvrtcCompileProgram"), std::string::npos);
}

TEST_F(ExportTest, ARangeIsAnsweredOnlyIfThePacksIntervalsCoverIt) {
  v1::PackContents contents;
  Add(Gemms(1, 10), "wide", contents);
  Add(Gemms(4, 10), "narrow", contents);
  Add(Gemms(11, 20), "next", contents);
  Add(Gemms(30, 40), "apart", contents);
  const Pack pack = OpenBytes(EncodePack(contents).value()).value();

  const v1::Answer table = pack.Find("cpu", Gemms(5, 15)).value();
  ASSERT_EQ(table.intervals_size(), 2);
  EXPECT_EQ(table.intervals(0).answer().plan_id(), "narrow");
  EXPECT_EQ(table.intervals(0).range().max(), 10);
  EXPECT_EQ(table.intervals(1).answer().plan_id(), "next");
  EXPECT_EQ(table.intervals(1).range().max(), 15);
  EXPECT_THAT(pack.Find("cpu", Gemms(1, 40)).status().message(),
              HasSubstr("no answer for gemm 21..40x8x4"));
  EXPECT_THAT(pack.Find("h100", Gemms(1, 10)).status().message(),
              HasSubstr("on h100 (its targets: cpu)"));
  EXPECT_EQ(pack.Find("cpu", Gemm(5)).status().code(), StatusCode::kNotFound);
}

TEST_F(ExportTest, EveryTruncatedOrChangedPackIsRefused) {
  v1::PackContents contents;
  Add(Gemm(3), "plan", contents);
  const std::string bytes = EncodePack(contents).value();
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_THAT(OpenBytes(bytes.substr(0, i)).status().message(), HasSubstr("truncated")) << i;
    std::string changed = bytes;
    changed[i] ^= 1;
    EXPECT_FALSE(OpenBytes(changed).ok()) << i;
  }
  EXPECT_THAT(OpenBytes(bytes + "x").status().message(), HasSubstr("damaged"));
  EXPECT_THAT(OpenBytes("m,n,k\n").status().message(), HasSubstr("bytes.pack: it is no pack"));
  EXPECT_THAT(OpenBytes(std::string(bytes).replace(8, 1, "\2")).status().message(),
              HasSubstr("version 2, and this library reads up to 1"));
  fs::resize_file("bytes.pack", kMaxPackBytes + 1);
  EXPECT_EQ(Pack::Open("bytes.pack").status().code(), StatusCode::kResourceExhausted);
  EXPECT_EQ(Pack::Open("absent.pack").status().code(), StatusCode::kNotFound);
}

TEST_F(ExportTest, APackOfVersionOneStaysReadable) {
  using std::string_literals::operator""s;
  const std::string bytes =
      "\x89TSPACK\n\1\0\0\0\x18\0\0\0\0\0\0\0"
      "9a72b5d72483c835576ed347f226a531cb41b9d653c81706c16ee5661cd4b246"
      "\x0a\x16\x0a\x0a\x0a\x08\x08\3\x10\x08\x18\4\x28\3\x12\x08\x12\3cpu\x5a\1p"s;
  EXPECT_EQ(OpenBytes(bytes).value().Find("cpu", Gemm(3)).value().plan_id(), "p");
}

TEST_F(ExportTest, ALaterVersionsProblemsAndPlansAreNeverTakenForKnownOnes) {
  const auto extend = [](google::protobuf::Message& message) {
    message.GetReflection()->MutableUnknownFields(&message)->AddVarint(999, 1);
  };
  v1::PackContents contents;
  Add(Gemm(3), "fused", contents);
  extend(*contents.mutable_entries(0)->mutable_problem()->mutable_gemm());
  Add(Gemm(4), "later", contents);
  extend(*(*contents.mutable_plans())["later"].add_steps()->mutable_kernel());
  const Pack pack = OpenBytes(EncodePack(contents).value()).value();
  EXPECT_EQ(pack.Find("cpu", Gemm(3)).status().code(), StatusCode::kNotFound);
  EXPECT_THAT(pack.Load(*OpenDevice("cpu").value(), Gemm(4)).status().message(),
              HasSubstr("upgrade Tilesmith"));
}

}  // namespace
}  // namespace tilesmith
