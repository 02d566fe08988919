// PyTorch's recorded FLOP counts, asked of a real server through the client library, and its
// recorded Triton configs.
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/client.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "kernels/problem/data_type.h"
#include "kernels/triton/configs.h"
#include "kernels/triton/lists.h"
#include "tests/command_fixture.h"

namespace tilesmith {
namespace {

namespace fs = std::filesystem;
using google::protobuf::Value;

// Taken before any test enters its own directory.
const fs::path kDirectory = [] {
  const char* chosen = std::getenv("TILESMITH_REFERENCE_DIR");
  return fs::absolute(chosen != nullptr && *chosen != '\0' ? chosen : "tests/reference");
}();

// A Value holds numbers as doubles, which are too short for some counts.
std::string QuoteNumbers(std::string_view json) {
  std::string quoted;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (!in_string && (json[i] == '-' || absl::ascii_isdigit(json[i]))) {
      const size_t end = json.find_first_not_of("+-.0123456789eE", i);
      absl::StrAppend(&quoted, "\"", json.substr(i, end - i), "\"");
      i = end;
    }
    in_string ^= json[i] == '"';
    quoted += json[i];
  }
  return quoted;
}

std::vector<Value> ReadCases(const char* name) {
  std::vector<Value> cases;
  const std::string text = ReadFile(kDirectory / name);
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    CHECK_OK(
        google::protobuf::json::JsonStringToMessage(QuoteNumbers(line), &cases.emplace_back()));
  }
  return cases;
}

bool Has(const Value& object, const char* key) {
  return object.struct_value().fields().contains(key);
}

const Value& Get(const Value& object, const char* key) {
  return object.struct_value().fields().at(key);
}

int64_t Whole(const Value& value) {
  int64_t number = 0;
  CHECK(absl::SimpleAtoi(value.string_value(), &number)) << value.string_value();
  return number;
}

int64_t Whole(const Value& object, const char* key) { return Whole(Get(object, key)); }

double Real(const Value& object, const char* key) {
  return std::stod(Get(object, key).string_value());
}

void CopyList(const Value& object, const char* key,
              google::protobuf::RepeatedField<int64_t>* list) {
  for (const Value& item : Get(object, key).list_value().values()) list->Add(Whole(item));
}

void SetProduct(const Value& op, v1::Node::Product& product) {
  product.set_m(Whole(op, "m"));
  product.set_n(Whole(op, "n"));
  product.set_k(Whole(op, "k"));
  if (Has(op, "batch")) product.set_batch(Whole(op, "batch"));
  if (Has(op, "alpha")) product.set_alpha(Real(op, "alpha"));
  if (Has(op, "beta")) product.set_beta(Real(op, "beta"));
}

void SetConv(const Value& op, v1::Node& node) {
  v1::Convolution& conv = *node.mutable_conv();
  conv.set_batch(Whole(op, "batch"));
  conv.set_in_channels(Whole(op, "c_in"));
  conv.set_out_channels(Whole(op, "c_out"));
  conv.set_groups(Whole(op, "groups"));
  conv.set_transposed(Get(op, "transposed").bool_value());
  CopyList(op, "input", conv.mutable_extent());
  CopyList(op, "kernel", conv.mutable_kernel());
  CopyList(op, "stride", conv.mutable_stride());
  CopyList(op, "padding", conv.mutable_padding());
  CopyList(op, "dilation", conv.mutable_dilation());
  CopyList(op, "output_padding", conv.mutable_output_padding());
  if (!Has(op, "output_mask")) return;
  for (const Value& wanted : Get(op, "output_mask").list_value().values()) {
    node.add_output_mask(wanted.bool_value());
  }
}

void SetAttention(const Value& op, v1::Node::Attention& attention) {
  attention.set_heads_q(Whole(op, "heads_q"));
  attention.set_heads_kv(Whole(op, "heads_kv"));
  attention.set_d_qk(Whole(op, "d_qk"));
  attention.set_d_v(Whole(op, "d_v"));
  attention.set_causal(Has(op, "causal") && Get(op, "causal").bool_value());
  if (Has(op, "sparsity_hint")) attention.set_sparsity_hint(Real(op, "sparsity_hint"));
  if (Has(op, "lens_q")) {
    CopyList(op, "lens_q", attention.mutable_lens_q());
    CopyList(op, "lens_kv", attention.mutable_lens_kv());
    attention.set_lengths_unknown(!Get(op, "lengths_known").bool_value());
    return;
  }
  attention.set_batch(Whole(op, "batch"));
  attention.set_seq_q(Whole(op, "seq_q"));
  attention.set_seq_kv(Whole(op, "seq_kv"));
}

v1::Node NodeOf(const Value& op) {
  v1::Node node;
  node.set_op(Get(op, "op").string_value());
  if (Has(op, "m")) SetProduct(op, *node.mutable_product());
  if (Has(op, "c_in")) SetConv(op, node);
  if (Has(op, "heads_q")) SetAttention(op, *node.mutable_attention());
  if (Has(op, "module")) {
    node.set_module(Get(op, "module").string_value());
    node.set_phase(Get(op, "phase").string_value() == "backward" ? v1::BACKWARD : v1::FORWARD);
  }
  return node;
}

v1::Graph GraphOf(const Value& model) {
  v1::Graph graph;
  auto& subgraphs = *graph.mutable_subgraphs();
  for (const Value& op : Get(model, "ops").list_value().values()) {
    if (!Has(op, "cond")) {
      *graph.add_nodes() = NodeOf(op);
      continue;
    }
    const std::string branches[] = {absl::StrCat("false_", Whole(op, "cond")),
                                    absl::StrCat("true_", Whole(op, "cond"))};
    if (!subgraphs.contains(branches[0])) {
      v1::Node& cond = *graph.add_nodes();
      cond.set_op("cond");
      for (const std::string& branch : branches) {
        cond.mutable_control()->add_calls(branch);
        subgraphs[branch].Clear();
      }
    }
    *subgraphs[branches[Get(op, "branch").bool_value()]].add_nodes() = NodeOf(op);
  }
  return graph;
}

class ReferenceTest : public CommandFixture {
 protected:
  ReferenceTest() { StartServer(); }

  v1::Estimate Estimate(const v1::Graph& graph, const std::string& target) {
    if (!client_) client_ = Client::Connect(address()).value();
    v1::EstimateRequest request;
    request.mutable_scope()->set_target(target);
    *request.add_subjects()->mutable_graph() = graph;
    const v1::EstimateResponse::Reply reply = client_->Estimate(request).value().replies(0);
    EXPECT_EQ(reply.error().message(), "");
    EXPECT_EQ(reply.estimate().breakdown().uncounted_size(), 0);
    return reply.estimate();
  }

 private:
  std::optional<Client> client_;
};

TEST_F(ReferenceTest, EveryOperationMatchesOnEveryKindOfTarget) {
  const std::vector<Value> cases = ReadCases("flops.jsonl");
  ASSERT_FALSE(cases.empty()) << kDirectory;
  for (size_t line = 0; line < cases.size(); ++line) {
    const Value& op = cases[line];
    v1::Graph graph;
    *graph.add_nodes() = NodeOf(op);
    for (const char* target : {"h100", "mi300x", "cpu"}) {
      SCOPED_TRACE(absl::StrCat("line ", line + 1, " on ", target));
      const v1::Estimate estimate = Estimate(graph, target);
      const v1::Flops& flops = estimate.flops();
      EXPECT_EQ(flops.dense(),
                Whole(op, Has(op, "corrected_flops") ? "corrected_flops" : "torch_flops"));
      EXPECT_LE(flops.useful(), flops.dense());
      EXPECT_TRUE(flops.useful() == 0 || estimate.latency().us() > 0);
    }
  }
}

TEST_F(ReferenceTest, EveryModelMatchesInEveryModule) {
  using Table = std::map<std::string, std::map<std::string, int64_t>>;
  const std::vector<Value> models = ReadCases("models.jsonl");
  ASSERT_FALSE(models.empty()) << kDirectory;
  for (const Value& model : models) {
    SCOPED_TRACE(Get(model, "model").string_value() + " " + Get(model, "mode").string_value());
    Table expected;
    for (const auto& [path, ops] : Get(model, "corrected_modules").struct_value().fields()) {
      for (const auto& [op, flops] : ops.struct_value().fields()) expected[path][op] = Whole(flops);
    }
    const v1::Estimate estimate = Estimate(GraphOf(model), "h100");
    Table found;
    for (const v1::Estimate::Module& module : estimate.breakdown().modules()) {
      for (const v1::Estimate::Operator& entry : module.operators()) {
        found[module.path().empty() ? "Global" : module.path()][entry.op()] +=
            entry.flops().dense();
      }
    }
    EXPECT_EQ(found, expected);
    EXPECT_EQ(estimate.flops().dense(), Whole(model, "corrected_total"));
  }
}

const auto& Items(const Value& list) { return list.list_value().values(); }

triton::Row RowOf(const Value& list) {
  triton::Row row;
  for (const Value& item : Items(list)) row.push_back(Whole(item));
  return row;
}

using Parameters = std::map<std::string, int>;

std::vector<Parameters> ConfigsFor(const v1::TritonRequest& request, std::string device) {
  if (device.starts_with("sm")) device.insert(2, "_");
  v1::Target target;
  target.set_architecture(device == "cpu" ? "x86_64" : device);
  const v1::TritonResponse response = triton::Configs(request, target).value();
  std::vector<Parameters> configs;
  for (const v1::Config& config : response.configs()) {
    configs.emplace_back(config.parameters().begin(), config.parameters().end());
  }
  return configs;
}

Parameters Named(const Value& columns, const Value& row) {
  Parameters parameters;
  for (int i = 0; i < Items(row).size(); ++i) {
    parameters[Items(columns).at(i).string_value()] = Whole(Items(row)[i]);
  }
  return parameters;
}

TEST(TritonReferenceTest, EveryProductGetsInductorsConfigsInItsOrder) {
  const std::vector<Value> cases = ReadCases("triton_configs.jsonl");
  ASSERT_FALSE(cases.empty()) << kDirectory;
  const std::map<int64_t, v1::DataType> types = {{1, v1::INT8}, {2, v1::BF16}, {4, v1::FP32}};
  for (size_t line = 0; line < cases.size(); ++line) {
    const Value& one = cases[line];
    v1::TritonRequest request;
    request.set_list(Get(one, "family").string_value());
    request.set_m(Whole(one, "m"));
    request.set_n(Whole(one, "n"));
    request.set_k(Whole(one, "k"));
    request.set_dtype(types.at(Whole(one, "dtype_size")));
    request.set_exhaustive(Get(one, "exhaustive").bool_value());
    request.set_shared_memory_bytes(Whole(one, "smem_limit"));
    std::vector<Parameters> expected;
    for (const Value& row : Items(Get(one, "configs"))) {
      expected.push_back(Named(Get(one, "columns"), row));
    }
    EXPECT_EQ(ConfigsFor(request, Get(one, "device").string_value()), expected)
        << "line " << line + 1;
  }
}

TEST(TritonReferenceTest, EveryListAndEveryDefaultMatches) {
  const Value base = ReadCases("triton_base_configs.json").at(0);
  using enum triton::Vendor;
  for (const auto& [vendor_name, vendor] :
       {std::pair{"cuda", kCuda}, {"rocm", kRocm}, {"xpu", kXpu}, {"cpu", kCpu}}) {
    for (const auto& [name, recorded] :
         Get(Get(base, "lists"), vendor_name).struct_value().fields()) {
      SCOPED_TRACE(absl::StrCat(vendor_name, " ", name));
      const triton::List list = triton::BaseList(vendor, name);
      EXPECT_EQ(list.rows.size(), Whole(recorded, "count"));
      if (Has(recorded, "rows")) {
        std::vector<triton::Row> rows;
        for (const Value& row : Items(Get(recorded, "rows"))) rows.push_back(RowOf(row));
        EXPECT_EQ(list.rows, rows);
        continue;
      }
      for (size_t i = 0; i < list.columns.size(); ++i) {
        std::set<int> values;
        for (const triton::Row& row : list.rows) values.insert(row.at(i));
        EXPECT_EQ(triton::Row(values.begin(), values.end()),
                  RowOf(Get(Get(recorded, "axes"), std::string(list.columns[i]).c_str())));
      }
    }
  }
  for (const Value& one : Items(Get(base, "flex_defaults"))) {
    const std::string device = Get(one, "device").string_value();
    const Value& lists = Get(Get(base, "lists"), device == "gfx942" ? "rocm" : "cuda");
    for (const char* pass : {"fwd", "bwd", "decode"}) {
      v1::TritonRequest request;
      request.set_list(absl::StrCat("flex_", pass));
      request.set_dtype(ParseDataType(Get(one, "dtype").string_value()).value());
      request.set_head_dim(Whole(one, "head_dim"));
      request.set_default_only(true);
      const Value& columns = Get(Get(lists, request.list().c_str()), "columns");
      EXPECT_EQ(ConfigsFor(request, device), std::vector{Named(columns, Get(one, pass))})
          << device << " " << request.ShortDebugString();
    }
  }
}

}  // namespace
}  // namespace tilesmith
