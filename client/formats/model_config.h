// The sizes of a transformer, from its Hugging Face config.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/problem.pb.h"

namespace tilesmith {

// The largest of any one size in a config.
inline constexpr int64_t kMaxModelSize = int64_t{1} << 24;

struct ModelConfig {
  // DeepSeek's attention, whose keys and values are expanded from a short vector per token.
  struct Latent {
    // 0: the queries are projected directly.
    int64_t query_rank = 0;
    int64_t key_value_rank = 0;
    // The two parts of a query's head, without and with positions.
    int64_t plain_size = 0;
    int64_t rotary_size = 0;
    int64_t value_size = 0;
  };
  struct Experts {
    // The layers that have experts in place of a plain MLP.
    int64_t layers = 0;
    int64_t count = 0;
    int64_t per_token = 0;
    int64_t width = 0;
    // Of the MLP that every token also passes. 0: there is none.
    int64_t shared_width = 0;
    bool shared_gate = false;
  };
  enum class Head { kVocabulary, kMaskedWords, kPooler };

  // The config's model_type: "llama".
  std::string type;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t vocabulary = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  int64_t mlp_width = 0;
  // How many layers attend to a sliding window, and its size.
  int64_t windowed_layers = 0;
  int64_t window = 0;
  // The size of a table of positions. 0: they are rotary.
  int64_t learned_positions = 0;
  bool causal = true;
  bool gated_mlp = true;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  // The layers' weights are stored [in, out], and not [out, in].
  bool input_major_weights = false;
  Head head = Head::kVocabulary;
  std::optional<Latent> latent;
  Experts experts;

  v1::DataType dtype = v1::BF16;
  // The config's quant_method, if it has one.
  std::string quantization;
  // It is fp8 with a scale for each 128x128 block.
  bool block_fp8 = false;
};

// INVALID_ARGUMENT names the key and the remedy. Keys that change no shape are ignored.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view json);

// `path` is the file or its folder. Errors start with it.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& path);

}  // namespace tilesmith
