#include "kernels/gemm/hopper/choice.h"

#include <algorithm>

#include "kernels/runtime/device.h"

namespace tilesmith::hopper {
namespace {

// A cluster lies inside one group of multiprocessors. Groups differ from card to card, and this
// many multiprocessors of each can be counted on.
constexpr int kGroupUnits = 16;

bool RowsComeIn(const Tensor& tensor, int bytes) {
  return tensor.RowsAlignTo(bytes) &&
         (tensor.columns * ElementBytes(tensor.dtype)).IsMultipleOf(bytes);
}

std::optional<Store> StoreOf(const Product& product, const Choice& choice) {
  const bool q_contiguous = (choice.swap != 0) == product.view.c.transposed;
  const bool grouped = product.view.group_ends.has_value();
  if (choice.staged == 0) {
    // Scratch is padded to whole pairs. A group may end inside one.
    const bool in_pairs = choice.split_k > 1 || product.output_in_pairs;
    return q_contiguous && in_pairs && !(grouped && choice.swap != 0) ? kPairs : kSingles;
  }
  if (product.output_bytes != 2 || choice.split_k > 1) return std::nullopt;
  if (product.output_in_boxes && (!grouped || (q_contiguous && choice.swap == 0))) return kBoxes;
  return q_contiguous ? std::optional(kRows) : std::nullopt;
}

std::optional<Shape> ShapeOf(const Product& product, const Choice& choice) {
  const v1::Gemm& gemm = product.problem.gemm();
  const std::optional<Store> store = StoreOf(product, choice);
  if (!store || choice.tile_p == 0 || choice.tile_q == 0) return std::nullopt;
  Sharing sharing = choice.stream_k != 0 ? kStreamK : kAlone;
  if (choice.cluster_k > 1) sharing = kInCluster;
  int consumers = choice.tile_p == 192 ? 3 : std::clamp(choice.tile_p / 64, 1, 2);
  if (choice.ping_pong != 0) consumers = 2;
  const Shape shape = {
      .swap = choice.swap,
      .tile_p = choice.tile_p,
      .tile_q = choice.tile_q,
      .consumers = consumers,
      .ping_pong = choice.ping_pong,
      .cluster_p = choice.cluster_p,
      .cluster_q = choice.cluster_q,
      .slabs = choice.slabs,
      .sharing = sharing,
      .store = *store,
      .deferred = choice.deferred,
      .element_bytes = product.element_bytes,
      .p_k_major = product.inputs[choice.swap].k_major,
      .q_k_major = product.inputs[1 - choice.swap].k_major,
      .promote = IsFp8(gemm.dtype()) && !product.problem.numerics().allow_fast_accumulation(),
      .block_scales = gemm.a_scaling() == v1::Gemm::PER_BLOCK,
      .second_product = gemm.second_k() > 0,
      .grouped = gemm.groups() > 0};
  // Integer products lack the odd multiples of 8 above 24.
  if (gemm.dtype() == v1::INT8 && shape.tile_q > 24 && shape.tile_q % 16 != 0) return std::nullopt;
  if (shape.promote != 0 && shape.deferred != 0) return std::nullopt;
  if (shape.block_scales != 0 && (shape.swap != 0 ? shape.tile_p % 16 != 0 || shape.tile_q > 64
                                                  : kScaleBlock % shape.tile_q != 0)) {
    return std::nullopt;
  }
  return shape.IsValid() ? std::optional(shape) : std::nullopt;
}

bool MaySplit(const Product& product, const Choice& choice, const Shape& shape) {
  const int ways = (choice.cluster_k > 1 ? 1 : 0) + (choice.split_k > 1 ? 1 : 0) + choice.stream_k;
  if (ways == 0) return true;
  // Every part needs a step, at every size.
  const int64_t least_steps = CeilDiv(product.least_k, int64_t{shape.SlabK()} * shape.slabs);
  return ways == 1 && shape.grouped == 0 && !product.problem.numerics().batch_invariant() &&
         int64_t{choice.cluster_k} * choice.split_k <= least_steps;
}

}  // namespace

Product::Product(const v1::Problem& problem, const v1::Target& target)
    : problem(problem),
      target(target),
      view(problem),
      inputs(DescribeInputs(view)),
      m(CeilDiv(view.m.typical(), std::max(problem.gemm().groups(), 1))),
      n(view.n.typical()),
      batch(view.b.batch.typical()),
      element_bytes(ElementBytes(view.a.dtype)),
      output_bytes(ElementBytes(view.c.dtype)),
      k{view.k.typical(), problem.gemm().second_k()},
      least_k(view.k.is_constant() ? k[0] : problem.range().min()),
      output_in_pairs(RowsComeIn(view.c, 2 * output_bytes)),
      output_in_boxes(RowsComeIn(view.c, 16)),
      repack_us(RepackMicroseconds(target, view)) {}

int HalfOfSharedMemory(const v1::Target& target) {
  // The system keeps 1 KiB for each block.
  return static_cast<int>(target.shared_memory_bytes() + 1024) / 2 - 1024;
}

std::optional<Tiling> TilingOf(const Product& product, const Choice& choice) {
  const std::optional<Shape> shape = ShapeOf(product, choice);
  if (!shape || !MaySplit(product, choice, *shape)) return std::nullopt;
  Tiling tiling;
  tiling.choice = choice;
  tiling.shape = *shape;
  tiling.cluster = shape->Multicast() * choice.cluster_k;
  tiling.shared_bytes = shape->SharedBytes(choice.stages);
  tiling.leaves_room =
      shape->Blocks() == 2 && tiling.shared_bytes <= HalfOfSharedMemory(product.target);
  // A consumer holds one stage while it waits for the next.
  if (choice.stages < 2 || tiling.cluster > kMostClusterBlocks ||
      tiling.shared_bytes > product.target.shared_memory_bytes() ||
      (choice.blocks > 1 && (!tiling.leaves_room || choice.cluster_k > 1))) {
    return std::nullopt;
  }
  // Groups are uneven, so about half a tile of each is wasted.
  const auto count = [&](int64_t size, bool is_m, int tile) {
    return CeilDiv(size + (is_m && shape->grouped != 0 ? size / 3 : 0), tile);
  };
  tiling.tiles_p =
      count(product.SizeP(choice.swap), choice.swap == 0, choice.tile_p * choice.cluster_p);
  tiling.tiles_q =
      count(product.SizeQ(choice.swap), choice.swap != 0, choice.tile_q * choice.cluster_q);
  tiling.tiles = tiling.tiles_p * tiling.tiles_q * product.batch;
  const int64_t step_k = int64_t{shape->SlabK()} * shape->slabs;
  tiling.steps = CeilDiv(product.k[0], step_k) + CeilDiv(product.k[1], step_k);
  const int units = product.target.units();
  tiling.resident =
      std::max(1, tiling.cluster <= 2 ? units / tiling.cluster
                                      : units / kGroupUnits * (kGroupUnits / tiling.cluster));
  tiling.units = tiling.resident * choice.blocks;
  if (shape->sharing == kInCluster) tiling.units = tiling.tiles;
  if (shape->sharing == kAlone)
    tiling.units = std::min(tiling.units, tiling.tiles * choice.split_k);

  // The kernel counts in 32 bits.
  constexpr int64_t kMostCount = int64_t{1} << 30;
  if (tiling.tiles * choice.split_k * tiling.cluster > kMostCount) return std::nullopt;
  if (shape->sharing == kStreamK &&
      (CeilDiv(product.view.k.largest() + product.k[1], step_k) * tiling.units > kMostCount ||
       tiling.units * tiling.cluster * 4 * shape->Team() * 4 > kCounterBytes)) {
    return std::nullopt;
  }
  return tiling;
}

}  // namespace tilesmith::hopper
