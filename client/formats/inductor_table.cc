#include "client/formats/inductor_table.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/problem/gemm_view.h"
#include "kernels/problem/targets.h"
#include "kernels/triton/configs.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

constexpr int kConfigsPerProduct = 4;

// Empty for the types that mm does not take.
std::string_view TorchName(v1::DataType dtype) {
  if (dtype == v1::FP16) return "float16";
  if (dtype == v1::BF16) return "bfloat16";
  return dtype == v1::FP32 ? "float32" : "";
}

bool IsPlainProduct(const v1::Problem& problem) {
  if (!problem.has_gemm() || problem.has_range()) return false;
  const v1::Gemm& gemm = problem.gemm();
  return !TorchName(gemm.dtype()).empty() && GemmView(problem).Operands().size() == 3 &&
         std::min({gemm.m(), gemm.n(), gemm.k()}) > 0 && !gemm.alpha_beta() && !gemm.activation() &&
         !gemm.b().dtype() && !gemm.c().dtype();
}

// As Python prints its type, sizes and strides.
std::string InputKey(const Tensor& tensor) {
  std::vector<int64_t> sizes = {tensor.rows.typical(), tensor.columns.typical()};
  std::vector<int64_t> strides = {tensor.row_stride.typical(), 1};
  if (tensor.transposed) {
    std::ranges::reverse(sizes);
    std::ranges::reverse(strides);
  }
  if (!tensor.batch.Is(1)) {
    sizes.insert(sizes.begin(), tensor.batch.typical());
    strides.insert(strides.begin(), tensor.batch_stride.typical());
  }
  return absl::StrFormat("(torch.%s, [%s], [%s])", TorchName(tensor.dtype),
                         absl::StrJoin(sizes, ", "), absl::StrJoin(strides, ", "));
}

absl::StatusOr<std::string> Choices(const GemmView& view, std::string_view operation,
                                    const v1::Target& target) {
  v1::TritonRequest request;
  request.set_list("mm");
  request.set_dtype(view.a.dtype);
  request.set_m(view.m.typical());
  request.set_n(view.n.typical());
  request.set_k(view.k.typical());
  request.set_batch(view.batch.typical());
  request.set_shared_memory_bytes(target.shared_memory_bytes());
  request.set_ranked(true);
  ASSIGN_OR_RETURN(const v1::TritonResponse response, triton::Configs(request, target));
  std::string text = absl::StrFormat(R"(    {"template_id": "aten::%s"})", operation);
  for (int i = 0; i < std::min(kConfigsPerProduct, response.configs_size()); ++i) {
    const auto& parameters = response.configs(i).parameters();
    absl::StrAppendFormat(&text, ",\n    {\"template_id\": \"triton::%s\"", operation);
    for (const auto& [name, value] :
         std::map<std::string, int>(parameters.begin(), parameters.end())) {
      const bool is_constant = name.starts_with("block_") || name == "group_m";
      absl::StrAppend(&text, ", \"", is_constant ? absl::AsciiStrToUpper(name) : name,
                      "\": ", value);
    }
    // Older versions of PyTorch do not derive these.
    absl::StrAppendFormat(&text, R"(, "EVEN_K": %v, "USE_FAST_ACCUM": false, "ACC_TYPE": "%s"})",
                          request.k() % parameters.at("block_k") == 0, "tl.float32");
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> AnswersAsInductorTable(const v1::PackContents& contents) {
  std::map<std::string, std::string> table;
  for (const v1::PackContents::Entry& entry : contents.entries()) {
    const auto target =
        std::ranges::find(BuiltInTargets(), entry.answer().target(), &v1::Target::name);
    if (target == BuiltInTargets().end() || !IsPlainProduct(entry.problem())) continue;
    const GemmView view(entry.problem());
    const std::string_view operation = view.batch.Is(1) ? "mm" : "bmm";
    const std::string key = absl::StrFormat("%s+(%s, %s)+%s", target->model(), InputKey(view.a),
                                            InputKey(view.b), operation);
    ASSIGN_OR_RETURN(table[key], Choices(view, operation, *target));
  }
  if (table.empty()) {
    return absl::NotFoundError(
        "Inductor's table holds plain products of fixed sizes on built-in targets; tune some");
  }
  const auto format = [](std::string* text, const auto& pair) {
    absl::StrAppendFormat(text, "  \"%s\": [\n%s\n  ]", pair.first, pair.second);
  };
  return absl::StrCat("{\n", absl::StrJoin(table, ",\n", format), "\n}\n");
}

}  // namespace tilesmith
