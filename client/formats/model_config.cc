#include "client/formats/model_config.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/formats/message_file.h"
#include "client/formats/text.h"
#include "google/protobuf/struct.pb.h"
#include "kernels/problem/data_type.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

using google::protobuf::Value;

// Reads a config's keys, and keeps the first fault. A size with a fault reads as 1.
class Keys {
 public:
  explicit Keys(const google::protobuf::Struct& object) : object_(object) {}

  const absl::Status& status() const { return status_; }

  template <typename... Words>
  void Refuse(std::string_view key, const Words&... words) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(key, ": ", words...)));
  }

  // An empty value for a key that is absent.
  const Value& operator[](std::string_view key) const {
    const auto found = object_.fields().find(key);
    return found == object_.fields().end() ? Value::default_instance() : found->second;
  }

  bool Has(std::string_view key) const {
    return (*this)[key].kind_case() != Value::KIND_NOT_SET && !(*this)[key].has_null_value();
  }

  // With a fallback of 0, the value may be 0 too.
  int64_t Size(std::string_view key, std::optional<int64_t> fallback = std::nullopt) {
    if (!Has(key)) {
      if (!fallback) Refuse(key, "it is missing; give the model's whole config.json");
      return fallback.value_or(1);
    }
    const Value& value = (*this)[key];
    double number = value.number_value();
    const bool numeric =
        value.has_number_value() || absl::SimpleAtod(value.string_value(), &number);
    const int least = fallback == 0 ? 0 : 1;
    if (numeric && number >= least && number <= kMaxModelSize && number == std::floor(number)) {
      return static_cast<int64_t>(number);
    }
    Refuse(key, "give a whole number from ", least, " to ", kMaxModelSize);
    return 1;
  }

  bool Flag(std::string_view key, bool fallback = false) {
    if (!Has(key)) return fallback;
    if (!(*this)[key].has_bool_value()) Refuse(key, "give true or false");
    return (*this)[key].bool_value();
  }

  std::string_view Text(std::string_view key) {
    if (Has(key) && !(*this)[key].has_string_value()) Refuse(key, "give a string");
    return Trim((*this)[key].string_value());
  }

  const google::protobuf::RepeatedPtrField<Value>& List(std::string_view key) {
    if (Has(key) && !(*this)[key].has_list_value()) Refuse(key, "give a list");
    return (*this)[key].list_value().values();
  }

 private:
  const google::protobuf::Struct& object_;
  absl::Status status_;
};

int64_t HeadSize(Keys& keys, const ModelConfig& model) {
  if (model.hidden % model.heads != 0) {
    keys.Refuse("the heads", model.heads, " do not divide the hidden size, ", model.hidden);
  }
  return std::max<int64_t>(model.hidden / model.heads, 1);
}

void ReadCommon(Keys& keys, ModelConfig& model) {
  model.hidden = keys.Size("hidden_size");
  model.layers = keys.Size("num_hidden_layers");
  model.heads = keys.Size("num_attention_heads");
  model.key_value_heads = keys.Size("num_key_value_heads", model.heads);
  model.mlp_width = keys.Size("intermediate_size");
}

void ReadLlama(Keys& keys, ModelConfig& model) {
  ReadCommon(keys, model);
  model.head_size = keys.Has("head_dim") ? keys.Size("head_dim") : HeadSize(keys, model);
  model.qkv_bias = model.output_bias = keys.Flag("attention_bias");
  model.mlp_bias = keys.Flag("mlp_bias");
}

void ReadWindow(Keys& keys, int64_t layers, ModelConfig& model) {
  model.window = keys.Size("sliding_window", 0);
  if (keys.Has("layer_types")) {
    layers =
        std::ranges::count(keys.List("layer_types"), "sliding_attention", &Value::string_value);
  }
  model.windowed_layers = model.window > 0 ? std::clamp<int64_t>(layers, 0, model.layers) : 0;
}

void ReadMistral(Keys& keys, ModelConfig& model) {
  ReadLlama(keys, model);
  ReadWindow(keys, model.layers, model);
}

void ReadMixtral(Keys& keys, ModelConfig& model) {
  ReadMistral(keys, model);
  model.experts = {.layers = model.layers,
                   .count = keys.Size("num_local_experts"),
                   .per_token = keys.Size("num_experts_per_tok"),
                   .width = model.mlp_width};
}

void ReadQwen(Keys& keys, ModelConfig& model) {
  ReadLlama(keys, model);
  model.qk_norm = model.type.starts_with("qwen3");
  if (!model.qk_norm) model.qkv_bias = keys.Flag("qkv_bias", true);
  if (keys.Flag("use_sliding_window")) {
    ReadWindow(keys, model.layers - keys.Size("max_window_layers", 0), model);
  }
  if (!model.type.ends_with("_moe")) return;
  const int64_t step = keys.Size("decoder_sparse_step", 1);
  std::set<double> plain;
  for (const Value& layer : keys.List("mlp_only_layers")) {
    const double number = layer.number_value();
    if (number >= 0 && number < model.layers && std::fmod(number + 1, step) == 0) {
      plain.insert(number);
    }
  }
  const int64_t shared_width = keys.Size("shared_expert_intermediate_size", 0);
  model.experts = {
      .layers = model.layers / step - std::ssize(plain),
      .count = keys.Size(keys.Has("num_local_experts") ? "num_local_experts" : "num_experts"),
      .per_token = keys.Size("num_experts_per_tok"),
      .width = keys.Size("moe_intermediate_size"),
      .shared_width = shared_width,
      .shared_gate = shared_width > 0};
}

void ReadDeepSeek(Keys& keys, ModelConfig& model) {
  if (model.type == "deepseek") {
    ReadLlama(keys, model);
  } else {
    ReadCommon(keys, model);
    model.key_value_heads = model.heads;
    model.latent = {.query_rank = keys.Size("q_lora_rank", 0),
                    .key_value_rank = keys.Size("kv_lora_rank"),
                    .plain_size = keys.Size("qk_nope_head_dim"),
                    .rotary_size = keys.Size("qk_rope_head_dim"),
                    .value_size = keys.Size("v_head_dim")};
  }
  if (!keys.Has("n_routed_experts")) return;
  // The layers from `first` on whose number is a multiple of `step`.
  const int64_t first = std::min(keys.Size("first_k_dense_replace", 0), model.layers);
  const int64_t step = keys.Size("moe_layer_freq", 1);
  const int64_t width = keys.Size("moe_intermediate_size");
  model.experts = {.layers = (model.layers + step - 1) / step - (first + step - 1) / step,
                   .count = keys.Size("n_routed_experts"),
                   .per_token = keys.Size("num_experts_per_tok"),
                   .width = width,
                   .shared_width = width * keys.Size("n_shared_experts", 0)};
}

// What GPT-2 and BERT share.
void ReadEarlyTransformer(Keys& keys, ModelConfig& model) {
  model.head_size = HeadSize(keys, model);
  model.key_value_heads = model.heads;
  model.gated_mlp = false;
  model.qkv_bias = model.output_bias = model.mlp_bias = true;
  if (keys.Flag("add_cross_attention")) {
    keys.Refuse("add_cross_attention", "it is not modelled; describe the model with --graph");
  }
}

void ReadGpt2(Keys& keys, ModelConfig& model) {
  model.hidden = keys.Size("n_embd");
  model.layers = keys.Size("n_layer");
  model.heads = keys.Size("n_head");
  model.mlp_width = keys.Size("n_inner", 4 * model.hidden);
  model.learned_positions = keys.Size("n_positions", 1024);
  model.input_major_weights = true;
  ReadEarlyTransformer(keys, model);
}

void ReadBert(Keys& keys, ModelConfig& model) {
  ReadCommon(keys, model);
  model.learned_positions = keys.Size("max_position_embeddings", 512);
  model.causal = keys.Flag("is_decoder");
  model.head = ModelConfig::Head::kPooler;
  for (const Value& name : keys.List("architectures")) {
    if (absl::StrContains(name.string_value(), "LM") ||
        absl::StrContains(name.string_value(), "PreTraining")) {
      model.head = ModelConfig::Head::kMaskedWords;
    }
  }
  ReadEarlyTransformer(keys, model);
}

struct ModelType {
  std::string_view name;
  void (*read)(Keys&, ModelConfig&);
};

constexpr ModelType kModelTypes[] = {
    {"llama", ReadLlama},          {"mistral", ReadMistral},   {"mixtral", ReadMixtral},
    {"qwen2", ReadQwen},           {"qwen2_moe", ReadQwen},    {"qwen3", ReadQwen},
    {"qwen3_moe", ReadQwen},       {"deepseek", ReadDeepSeek}, {"deepseek_v2", ReadDeepSeek},
    {"deepseek_v3", ReadDeepSeek}, {"gpt2", ReadGpt2},         {"bert", ReadBert},
};

void ReadTypes(Keys& keys, ModelConfig& model) {
  const std::string_view key = keys.Has("dtype") ? "dtype" : "torch_dtype";
  if (const std::string_view name = keys.Text(key); !name.empty() && name != "auto") {
    model.dtype = ParseDataType(absl::StripPrefix(name, "torch.")).value_or(v1::INT32);
    if (!Is16Bit(model.dtype) && model.dtype != v1::FP32) {
      keys.Refuse(key, Quoted(name), " is not supported; use bfloat16, float16 or float32");
    }
  }
  if (!keys.Has("quantization_config")) return;
  Keys scheme(keys["quantization_config"].struct_value());
  model.quantization = scheme.Has("quant_method") ? scheme.Text("quant_method") : "unnamed";
  const auto& block = scheme.List("weight_block_size");
  model.block_fp8 =
      model.quantization == "fp8" && std::ranges::count(block, 128.0, &Value::number_value) == 2;
}

absl::StatusOr<ModelConfig> ConfigOf(const google::protobuf::Struct& object) {
  Keys keys(object);
  ModelConfig model;
  model.type = Identifier(keys.Text("model_type"));
  const auto* const type = std::ranges::find(kModelTypes, model.type, &ModelType::name);
  if (type == std::end(kModelTypes)) {
    const auto name = [](std::string* text, const ModelType& known) { *text += known.name; };
    keys.Refuse(
        "model_type", model.type.empty() ? "it is missing" : Quoted(model.type) + " is unknown",
        "; use --graph for a model that is none of ", absl::StrJoin(kModelTypes, ", ", name));
    return keys.status();
  }
  type->read(keys, model);
  model.vocabulary = keys.Size("vocab_size");
  ReadTypes(keys, model);
  if (model.heads % model.key_value_heads != 0) {
    keys.Refuse("num_key_value_heads", model.key_value_heads, " does not divide the ", model.heads,
                " heads");
  }
  if (model.experts.per_token > model.experts.count) {
    keys.Refuse("num_experts_per_tok", "it is more than the ", model.experts.count, " experts");
  }
  RETURN_IF_ERROR(keys.status());
  return model;
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view json) {
  google::protobuf::Struct object;
  RETURN_IF_ERROR(ParseJson(json, object));
  return ConfigOf(object);
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& path) {
  std::error_code ignored;
  const auto file = std::filesystem::is_directory(path, ignored) ? path / "config.json" : path;
  google::protobuf::Struct object;
  RETURN_IF_ERROR(ReadMessageFile(file, object));
  absl::StatusOr<ModelConfig> model = ConfigOf(object);
  RETURN_IF_ERROR(At(file.string(), model.status()));
  return model;
}

}  // namespace tilesmith
