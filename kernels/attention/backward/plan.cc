#include "kernels/attention/backward/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/family/source_text.h"

namespace tilesmith::attention::backward {
namespace {

Program PassProgram(const AttentionView& view, const Shape& shape) {
  const v1::DataType type = view.attention.dtype();
  const auto sum = [&](std::string_view name, int size) {
    return Wgmma{.name = name,
                 .width = PiecesOf(size) * kPieceColumns,
                 .a_type = type,
                 .a_in_registers = true,
                 .b_k_major = false};
  };
  const Wgmma scores = {.name = "Scores", .width = shape.columns, .a_type = type};
  const Wgmma share = {.name = "Share",
                       .width = shape.pass == kFused ? shape.ShareColumns() : 8,
                       .a_type = type,
                       .a_k_major = false,
                       .b_k_major = false};
  return {.source =
              absl::StrCat(Definitions(view),
                           "#include \"kernels/attention/backward/shape.h\"\n"
                           "constexpr backward::Shape kShape = ",
                           Initializer(shape), ";\n", scores.Source(),
                           sum("SumX", shape.x_size).Source(), sum("SumY", shape.y_size).Source(),
                           share.Source(), "#include \"kernels/attention/backward/kernel.cu\"\n")};
}

class Planner {
 public:
  Planner(const Task& task, const Choice& choice, const std::vector<Shape>& shapes)
      : task_(task),
        view_(task.view),
        choice_(choice),
        shapes_(shapes),
        plan_(task.problem, task.target),
        query_side_(shapes.empty() ? 64 : shapes[0].columns),
        key_side_(shapes.empty() ? 64 : shapes[0].Rows()),
        splits_(shapes.empty() ? 0 : choice.splits) {}

  Recipe Plan() && {
    const Expr query_tiles = Tiles(false, query_side_);
    const Expr key_pieces = Tiles(true, key_side_) * (key_side_ / 64) *
                            (PiecesOf(view_.head_dim) + PiecesOf(view_.value_dim));
    if (!shapes_.empty() && shapes_[0].pass == kFused) {
      query_sums_ = plan_.Scratch(query_tiles * shapes_[0].ShareBytes());
      turns_ = plan_.Scratch(query_tiles * 4);
    }
    if (splits_ > 1) key_sums_ = plan_.Scratch(key_pieces * splits_ * kPieceBytes);
    if (!query_tiles.Is(0)) {
      statistics_ = plan_.Scratch(query_tiles * query_side_ * 8);
      tickets_ = plan_.Scratch(8);
      AddEnd("Prepare", query_tiles, 256);
    }
    Expr flops = 0;
    for (const Shape& shape : shapes_) flops = flops + AddPass(shape);
    if (splits_ != 1 && !key_pieces.Is(0)) AddEnd("Finish", key_pieces, 128);
    return std::move(plan_).Finish(flops.typical());
  }

 private:
  Expr Tiles(bool of_keys, int side) const {
    return Expr(task_.Lines(of_keys)) * task_.TilesPerLine(of_keys, side);
  }

  // Appends the members of the Arguments and of the Workspace.
  void AppendCommon(KernelBuilder& kernel) const {
    kernel.launch().set_dependent_launch(true);
    AppendArguments(kernel, plan_, view_);
    AppendHeads(kernel, plan_.Operand("o_gradient"), view_.o);
    AppendHeads(kernel, plan_.Operand("q_gradient"), view_.q);
    AppendHeads(kernel, plan_.Operand("k_gradient"), view_.k);
    AppendHeads(kernel, plan_.Operand("v_gradient"), view_.v);
    kernel.Pointer(statistics_).Pointer(query_sums_).Pointer(turns_);
    kernel.Pointer(key_sums_).Pointer(tickets_);
    kernel.Int32(query_side_).Int32(task_.TilesPerLine(false, query_side_));
    kernel.Int32(key_side_).Int32(task_.TilesPerLine(true, key_side_)).Int32(splits_);
    kernel.Int32(shapes_.size() < 2 ? 1 : 0);
  }

  void AddEnd(std::string_view entry, const Expr& blocks, int threads) {
    KernelBuilder kernel = plan_.AddKernel(
        {.source = Definitions(view_) + "#include \"kernels/attention/backward/ends.cu\"\n"}, entry,
        blocks, threads);
    AppendCommon(kernel);
  }

  // Returns its FLOPs.
  Expr AddPass(const Shape& shape) {
    const bool keys = shape.KeepsKeys();
    const int splits = keys ? splits_ : 1;
    const Expr blocks = Min(Tiles(keys, shape.Rows()) * splits, task_.target.units());
    KernelBuilder kernel = plan_.AddKernel(PassProgram(view_, shape), "Backward", blocks, kThreads);
    kernel.launch().set_shared_memory_bytes(shape.SharedBytes());
    for (const bool kept : {true, false}) {
      const int tokens = kept ? shape.Rows() : shape.columns;
      if (kept == keys) {
        kernel.Map(HeadsMap(plan_.Operand("k"), view_.k, tokens));
        kernel.Map(HeadsMap(plan_.Operand("v"), view_.v, tokens));
      } else {
        kernel.Map(HeadsMap(plan_.Operand("q"), view_.q, tokens));
        kernel.Map(HeadsMap(plan_.Operand("o_gradient"), view_.o, tokens));
      }
    }
    AppendCommon(kernel);
    kernel.Int32(shape.Rows()).Int32(task_.TilesPerLine(keys, shape.Rows()));
    const Expr lines = Expr(task_.Lines(keys)) * splits;
    kernel.Int32(lines).Int32(Min(lines, BandOf(task_, choice_, shape)));
    kernel.Int32(keys ? choice_.rounds : 1).Int32(choice_.unordered != 0 ? 0 : 1);

    const Steps steps(task_, shape, splits, std::numeric_limits<int>::max());
    return Expr(steps.total) * shape.StepFlops() + Expr(steps.busy_blocks) * shape.ShareFlops();
  }

  const Task& task_;
  const AttentionView& view_;
  const Choice& choice_;
  const std::vector<Shape>& shapes_;
  PlanBuilder plan_;
  const int query_side_;
  const int key_side_;
  const int splits_;
  v1::Address statistics_;
  v1::Address query_sums_;
  v1::Address turns_;
  v1::Address key_sums_;
  v1::Address tickets_;
};

}  // namespace

Recipe PlanFor(const Task& task, const Choice& choice, const std::vector<Shape>& shapes) {
  return Planner(task, choice, shapes).Plan();
}

}  // namespace tilesmith::attention::backward
