#include "kernels/gemm/portable/plan.h"

#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/gemm/output.h"

namespace tilesmith::portable {
namespace {

Program ProgramFor(const Shape& shape, const GemmOutput& output) {
  return {.source = absl::StrCat(output.Definitions(),
                                 "#include \"kernels/gemm/portable/shape.h\"\n"
                                 "using namespace tilesmith::portable;\n"
                                 "constexpr Shape kShape = {",
                                 absl::StrJoin(std::bit_cast<ShapeMembers>(shape), ", "),
                                 "};\n#include \"kernels/gemm/portable/kernel.cu\"\n")};
}

std::vector<GemmInput> AddressedInputs(PlanBuilder& plan, const Product& product) {
  if (!product.exact)
    return PrepareInputs(plan, product.target, product.view, Tolerance::kWholeWords);
  std::vector<GemmInput> inputs = product.inputs;
  for (GemmInput& input : inputs) input.address = plan.Operand(input.tensor.name);
  return inputs;
}

// Appends the members of the kernel's Input.
void AppendInput(KernelBuilder& kernel, const GemmInput& input, const v1::Address& scales) {
  const Tensor& tensor = input.tensor;
  const int element = ElementBytes(tensor.dtype);
  kernel.Pointer(input.address).Pointer(scales);
  // The stride of an axis of length 1 need not be aligned, and in a grouped product every group
  // reads the one A.
  kernel.Int64(tensor.rows.Is(1) ? 0 : tensor.row_stride * element);
  kernel.Int64(tensor.batch.Is(1) ? 0 : tensor.batch_stride * element);
}

}  // namespace

Recipe PlanFor(const Product& product, const Tiling& tiling) {
  const Shape& shape = tiling.shape;
  const int parts = tiling.choice.split_k;
  PlanBuilder plan(product.problem, product.target);
  const std::vector<GemmInput> inputs = AddressedInputs(plan, product);
  const GemmOutput result(product.problem, plan, shape.swap != 0);
  const GemmOutput output = parts > 1 ? result.Partials(plan, parts) : result;
  const Expr tiles = tiling.tiles_p * tiling.tiles_q * product.view.batch;

  KernelBuilder kernel =
      plan.AddKernel(ProgramFor(shape, output), "Gemm", tiles * parts, shape.Threads());
  kernel.launch().set_shared_memory_bytes(shape.SharedBytes());
  kernel.launch().set_dependent_launch(HasDependentLaunch(product.target));
  output.AppendOutput(kernel);
  // A kernel with one product never reads the second Factors.
  for (const bool second : {false, shape.products == 2}) {
    for (const int operand : {shape.swap, 1 - shape.swap}) {
      AppendInput(kernel, inputs[(second ? 2 : 0) + operand],
                  plan.Operand(operand == 0 ? "a_scale" : "b_scale"));
    }
    kernel.Int64(second ? product.second_k : product.view.k);
  }
  kernel.Pointer(plan.Operand("group_ends")).Int32(product.problem.gemm().groups());
  kernel.Int32(tiling.tiles_p).Int32(tiling.tiles_q).Int32(parts);
  if (parts > 1) AddReduction(plan, product.target, output, parts, result);

  const int64_t step_flops = int64_t{2} * shape.p.tile * shape.q.tile * shape.StepK();
  return std::move(plan).Finish((tiles * tiling.steps * step_flops).typical());
}

}  // namespace tilesmith::portable
