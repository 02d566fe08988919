// Runs a convolution that is exactly one GEMM on a GEMM family's kernels.
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "google/protobuf/message.h"
#include "kernels/conv/families.h"
#include "kernels/family/plan_builder.h"
#include "kernels/problem/conv_view.h"
#include "kernels/problem/problem.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

using v1::Convolution;

// A tensor, read as a batch of matrices.
struct Matrices {
  Matrices Transposed() const {
    return {name, columns, rows, row_stride, batch_stride, !transposed};
  }

  std::string_view name;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t batch_stride;
  bool transposed = false;
};

// A canonical GEMM, with the convolution's names for its A, B and C.
struct Product {
  v1::Problem problem;
  std::array<std::string_view, 3> operands;
};

// Whether the windows cover x once, each over consecutive points.
bool WindowsAreRuns(const ConvView& view) {
  bool inside_window = false;
  for (const ConvAxis& axis : view.axes) {
    if (axis.padding > 0 || axis.dilation > 1 || axis.kernel * axis.y_extent != axis.x_extent ||
        (axis.y_extent > 1 && (inside_window || axis.stride != axis.kernel))) {
      return false;
    }
    inside_window |= axis.kernel > 1;
  }
  return true;
}

std::optional<Product> Multiply(const v1::Problem& problem, int64_t batch, const Matrices& a,
                                const Matrices& b, const Matrices& c) {
  v1::Problem product;
  *product.mutable_numerics() = problem.numerics();
  v1::Gemm& gemm = *product.mutable_gemm();
  gemm.set_m(c.rows);
  gemm.set_n(c.columns);
  gemm.set_k(a.columns);
  gemm.set_batch(batch);
  gemm.set_dtype(problem.conv().dtype());
  for (const auto& [matrices, matrix] :
       {std::pair{&a, gemm.mutable_a()}, {&b, gemm.mutable_b()}, {&c, gemm.mutable_c()}}) {
    matrix->set_transposed(matrices->transposed);
    matrix->set_leading_stride(matrices->row_stride);
    matrix->set_batch_stride(matrices->batch_stride);
  }
  absl::StatusOr<v1::Problem> canonical = Canonicalize(product);
  if (!canonical.ok()) return std::nullopt;
  return Product{*std::move(canonical), {a.name, b.name, c.name}};
}

std::optional<Product> AsProduct(const v1::Problem& problem) {
  if (!problem.has_conv()) return std::nullopt;
  const ConvView view(problem.conv());
  if (!WindowsAreRuns(view)) return std::nullopt;
  const int64_t items = view.x.extents[0];
  const int64_t points = view.y.Points();
  const int64_t groups = view.groups;
  const bool one_tap = view.w.Points() == 1;
  // The elements of a window, and the filters, in one group.
  const int64_t window = view.w.strides[0];
  const int64_t filters = view.y.extents[1] / groups;
  const Matrices w = {view.w.name, filters, window, window, groups > 1 ? filters * window : 0};

  if (view.channels_last ? one_tap || groups == 1 : points == 1) {
    // A row for each window of each item, with the groups side by side.
    const Matrices x = {view.x.name, items * points, window, groups * window, window};
    const Matrices y = {view.y.name, items * points, filters, groups * filters, filters};
    if (view.pass == Convolution::FORWARD) return Multiply(problem, groups, x, w.Transposed(), y);
    if (view.pass == Convolution::INPUT_GRADIENT) return Multiply(problem, groups, y, w, x);
    return Multiply(problem, groups, y.Transposed(), x, w);
  }
  // A matrix for each item or each group, with a row for each channel.
  if (view.channels_last || !one_tap || (items > 1 && groups > 1)) return std::nullopt;
  const Matrices x = {view.x.name, window, points, points, window * points};
  const Matrices y = {view.y.name, filters, points, points, filters * points};
  if (view.pass == Convolution::FORWARD) return Multiply(problem, items * groups, w, x, y);
  if (view.pass == Convolution::INPUT_GRADIENT) {
    return Multiply(problem, items * groups, w.Transposed(), y, x);
  }
  if (items > 1) return std::nullopt;
  return Multiply(problem, groups, y, x.Transposed(), w);
}

// Makes every address within `message` that names operand i name operand positions[i].
void MoveOperands(const std::array<int, 3>& positions, google::protobuf::Message& message) {
  if (auto* address = google::protobuf::DynamicCastMessage<v1::Address>(&message)) {
    if (address->has_operand()) address->set_operand(positions.at(address->operand()));
    return;
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr || field->is_map()) continue;
    if (!field->is_repeated()) {
      MoveOperands(positions, *reflection.MutableMessage(&message, field));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      MoveOperands(positions, *reflection.MutableRepeatedMessage(&message, field, i));
    }
  }
}

class Pointwise final : public Family {
 public:
  explicit Pointwise(const Family& gemm)
      : gemm_(gemm), name_(absl::StrCat("pointwise_", gemm.name())) {}

  std::string_view name() const override { return name_; }
  std::string_view library() const override { return gemm_.library(); }
  bool is_vendor() const override { return gemm_.is_vendor(); }
  bool RunsOn(const v1::Target& target) const override { return gemm_.RunsOn(target); }

  std::vector<Candidate> Enumerate(const v1::Problem& problem, const v1::Target& target,
                                   int limit) const override {
    const std::optional<Product> product = AsProduct(problem);
    if (!product) return {};
    std::vector<Candidate> candidates = gemm_.Enumerate(product->problem, target, limit);
    for (Candidate& candidate : candidates) candidate.config.set_family(name_);
    return candidates;
  }

  absl::StatusOr<Recipe> Build(const v1::Problem& problem, const v1::Target& target,
                               const v1::Config& config) const override {
    const std::optional<Product> product = AsProduct(problem);
    if (!product) {
      return absl::InvalidArgumentError(
          absl::StrCat(name_, " takes a convolution that is one GEMM"));
    }
    v1::Config gemm_config = config;
    gemm_config.set_family(gemm_.name());
    ASSIGN_OR_RETURN(Recipe recipe, gemm_.Build(product->problem, target, gemm_config));
    PlanBuilder own(problem, target);
    std::array<int, 3> positions{};
    for (size_t i = 0; i < positions.size(); ++i) {
      positions[i] = own.Operand(product->operands[i]).operand();
    }
    MoveOperands(positions, recipe.plan);
    *recipe.plan.mutable_operands() = std::move(own).Finish(0).plan.operands();
    return recipe;
  }

 private:
  const Family& gemm_;
  std::string name_;
};

}  // namespace

std::unique_ptr<Family> CreatePointwiseFamily(const Family& gemm_family) {
  return std::make_unique<Pointwise>(gemm_family);
}

}  // namespace tilesmith
