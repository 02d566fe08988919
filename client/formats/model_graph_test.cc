#include "client/formats/model_graph.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Phase = ModelStep::Phase;

std::string Config(std::string_view type, std::string_view rest = "") {
  return absl::StrCat(R"({"model_type": ")", type, R"(", "hidden_size": 64, "vocab_size": 100,
      "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 96)",
                      rest.empty() ? "" : ",", rest, "}");
}

v1::Graph GraphOf(const std::string& json, const ModelStep& step) {
  return BuildModelGraph(ParseModelConfig(json).value(), step).value().graph;
}

std::vector<std::string> Problems(const std::string& json, const ModelStep& step) {
  const TunableParts parts = TunablePartsOf(GraphOf(json, step)).value();
  std::vector<std::string> problems;
  problems.reserve(parts.shapes.size());
  for (const Shape& shape : parts.shapes) {
    if (shape.problem.has_gemm()) problems.push_back(Describe(shape.problem));
  }
  return problems;
}

uint64_t GemmFlops(const std::string& json, const ModelStep& step) {
  const v1::Graph graph = GraphOf(json, step);
  const auto flops = [](const v1::Node& node) {
    return node.problem().has_gemm() ? DenseFlops(Canonicalize(node.problem()).value()) : 0;
  };
  uint64_t total = 0;
  for (const v1::Node& node : graph.nodes()) {
    total += flops(node);
    if (!node.has_control()) continue;
    for (const v1::Node& inner : graph.subgraphs().at(node.control().calls(0)).nodes()) {
      total += node.control().count() * flops(inner);
    }
  }
  return total;
}

const char* const kLatent = R"("kv_lora_rank": 32, "q_lora_rank": 48, "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8, "v_head_dim": 16, "n_routed_experts": 8, "num_experts_per_tok": 2,
    "moe_intermediate_size": 32, "n_shared_experts": 1, "first_k_dense_replace": 1)";

TEST(ModelGraphTest, EveryWeightThatATokenMeetsCostsTwoFlopsAndSixInTraining) {
  constexpr int kAttention = 4 * 64 * 64;
  constexpr int kMlp = 3 * 64 * 96;
  constexpr int kExpert = 3 * 64 * 32;
  constexpr int kHead = 64 * 100;
  const std::pair<std::string, int> cases[] = {
      {Config("llama"), 4 * (kAttention + kMlp) + kHead},
      {Config("mistral", R"("num_key_value_heads": 1, "head_dim": 32)"),
       4 * (64 * 32 * 10 + kMlp) + kHead},
      {Config("qwen2"), 4 * (kAttention + kMlp) + kHead},
      {Config("mixtral", R"("num_local_experts": 8, "num_experts_per_tok": 2)"),
       4 * (kAttention + 64 * 8 + 2 * kMlp) + kHead},
      {Config("qwen3_moe", R"("num_experts": 8, "num_experts_per_tok": 3,
           "moe_intermediate_size": 32, "mlp_only_layers": [0])"),
       4 * kAttention + kMlp + 3 * (64 * 8 + 3 * kExpert) + kHead},
      {Config("deepseek_v3", kLatent),
       4 * (64 * 88 + 48 * 96 + 32 * 128 + 64 * 64) + kMlp + 3 * (64 * 8 + 3 * kExpert) + kHead},
      {R"({"model_type": "gpt2", "n_embd": 64, "n_layer": 4, "n_head": 4, "n_inner": null,
           "vocab_size": 100})",
       4 * 12 * 64 * 64 + kHead},
      {Config("bert", R"("architectures": ["BertForMaskedLM"])"),
       4 * (kAttention + 2 * 64 * 96) + 64 * 64 + kHead},
  };
  for (const auto& [json, weights] : cases) {
    SCOPED_TRACE(json);
    EXPECT_EQ(GemmFlops(json, {.batch = 3, .length = 7}), 2 * 21 * weights);
    EXPECT_EQ(GemmFlops(json, {.phase = Phase::kTrain, .batch = 3, .length = 7}), 6 * 21 * weights);
    if (!ParseModelConfig(json)->causal) continue;
    EXPECT_EQ(GemmFlops(json, {.phase = Phase::kDecode, .batch = 3}), 2 * 3 * weights);
  }
}

TEST(ModelGraphTest, TensorParallelismGivesOneDevicesShapes) {
  const std::string json = Config("llama", R"("num_key_value_heads": 2)");
  const ModelStep step = {.phase = Phase::kDecode, .batch = 5, .tensor_parallel = 4};
  EXPECT_THAT(Problems(json, step), ElementsAre("gemm 5x48x64 bf16 nt", "gemm 5x64x16 bf16 nt",
                                                "gemm 5x64x24 bf16 nt", "gemm 5x25x64 bf16 nt"));
  EXPECT_THAT(TunablePartsOf(GraphOf(json, step))->left_out, Contains("all_reduce"));
  EXPECT_THAT(BuildModelGraph(*ParseModelConfig(json), {.tensor_parallel = 3}).status().message(),
              HasSubstr("among 3 devices"));
}

TEST(ModelGraphTest, ReadsWindowsAndQuantization) {
  EXPECT_EQ(ParseModelConfig(Config("mistral", R"("sliding_window": 16)"))->windowed_layers, 4);
  EXPECT_EQ(ParseModelConfig(Config("qwen2", R"("sliding_window": 16)"))->windowed_layers, 0);
  const std::string fp8 =
      Config("llama",
             R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})");
  EXPECT_THAT(Problems(fp8, {}).front(), HasSubstr("fp8_e4m3"));
  EXPECT_THAT(Problems(fp8, {.dtype = v1::FP16}).front(), HasSubstr("fp16"));
  const auto awq =
      ParseModelConfig(Config("llama", R"("quantization_config": {"quant_method": "awq"})"));
  EXPECT_THAT(BuildModelGraph(*awq, {})->notes, ElementsAre(HasSubstr("awq")));
}

TEST(ModelGraphTest, ABadConfigNamesItsKey) {
  EXPECT_TRUE(ParseModelConfig("\ufeff" + Config("llama", R"("head_dim": "16")")).ok());
  for (const auto& [json, words] : {
           std::pair{Config("mamba"), "\"mamba\" is unknown"},
           {Config("mixtral"), "num_local_experts: it is missing"},
           {Config("llama", R"("head_dim": 1.5)"), "head_dim: give a whole number"},
           {Config("llama", R"("num_key_value_heads": 3)"), "num_key_value_heads"},
           {Config("llama", R"("torch_dtype": "float64")"), "torch_dtype"},
           {"[]", "one JSON object"},
       }) {
    EXPECT_THAT(ParseModelConfig(json).status().message(), HasSubstr(words));
  }
}

}  // namespace
}  // namespace tilesmith
