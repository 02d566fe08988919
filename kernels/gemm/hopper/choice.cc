#include "kernels/gemm/hopper/choice.h"

#include <algorithm>
#include <bit>

#include "kernels/runtime/device.h"

namespace tilesmith::hopper {
namespace {

// A cluster lies inside one group of multiprocessors, and groups differ from card to card. Of 132
// multiprocessors, this many clusters of each size fitted at once on the cards that were asked.
constexpr std::array<int, kMostClusterBlocks + 1> kResidentClusters = {0,  132, 66, 39, 30,
                                                                       22, 17,  15, 15};

std::optional<Store> StoreOf(const Product& product, const Choice& choice) {
  const bool q_contiguous = (choice.swap != 0) == product.view.c.transposed;
  const bool grouped = product.view.group_ends.has_value();
  if (choice.in_place != 0 && product.may_shift_q) {
    return choice.staged != 0 ? std::optional(kBoxes) : std::nullopt;
  }
  if (choice.staged == 0) {
    if (choice.cluster_k > 1) return kSingles;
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
      .one_tile = choice.blocks == 0,
      .sharing = sharing,
      .store = *store,
      .deferred = choice.deferred,
      .element_bytes = product.element_bytes,
      .q_contiguous = (choice.swap != 0) == product.view.c.transposed,
      .p_k_major = product.inputs[choice.swap].k_major,
      .q_k_major = product.inputs[1 - choice.swap].k_major,
      .promote = IsFp8(gemm.dtype()) && !product.problem.numerics().allow_fast_accumulation(),
      .block_scales = gemm.a_scaling() == v1::Gemm::PER_BLOCK,
      .second_product = gemm.second_k() > 0,
      .grouped = gemm.groups() > 0,
      .shift_k = choice.in_place != 0 && product.may_shift_k,
      .shift_q = choice.in_place != 0 && product.may_shift_q,
      .widen_p = choice.in_place != 0 && product.may_widen && choice.swap != 0};
  if (choice.in_place != shape.shift_k + shape.shift_q + shape.widen_p) return std::nullopt;
  if (shape.ByClasses() && choice.split_k > 1) return std::nullopt;
  // Two sets of integer sums spill once they are wide enough to be worth having.
  if (gemm.dtype() == v1::INT8 && shape.Repeats() > 1) return std::nullopt;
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
      output_in_boxes(RowsComeIn(view.c, 16)) {
  if (view.b.dtype != view.a.dtype && Is16Bit(view.a.dtype)) {
    may_widen = view.b.transposed;
    if (may_widen) tolerances[1] = Tolerance::kNarrowB;
  } else if (element_bytes == 2 && output_bytes == 2 && !problem.has_range() && batch == 1 &&
             !view.a2 && !view.group_ends && !view.a.transposed && !view.c.transposed &&
             m >= 64 * kRowClasses && !problem.numerics().batch_invariant()) {
    may_shift_k = inputs[0].repacked && view.a.alignment_bytes >= 16 && !inputs[1].k_major;
    may_shift_q = !output_in_boxes && view.c.alignment_bytes >= 16 && inputs[1].k_major;
    if (may_shift_k) tolerances[1] = Tolerance::kUnalignedA;
  }
  for (const int i : {0, 1}) repack_us[i] = RepackMicroseconds(target, view, tolerances[i]);
}

int64_t TilesOfClasses(int64_t m, int64_t rows) {
  const int64_t whole = m / (kRowClasses * rows);
  return whole * kRowClasses + std::min<int64_t>(kRowClasses, m - whole * kRowClasses * rows);
}

bool MayStagger(const Product& product, const Shape& shape) {
  // Consumers must know their step if they clear a row's head or apply its scales.
  return !product.problem.numerics().batch_invariant() && shape.shift_k == 0 &&
         shape.block_scales == 0;
}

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
  // A consumer holds one stage while it waits for the next, and one that leads needs its own too.
  const bool has_stages = choice.stages >= std::max(2 + choice.lead, shape->consumers) &&
                          (choice.lead == 0 || shape->CanLead());
  if (tiling.cluster > kMostClusterBlocks ||
      tiling.shared_bytes > product.target.shared_memory_bytes() ||
      (choice.blocks > 1 && !tiling.leaves_room) ||
      !std::has_single_bit<uint32_t>(choice.stagger) ||
      (choice.stagger > 1 && !MayStagger(product, *shape)) ||
      (shape->grouped != 0 && choice.prefetch > 0) || !has_stages) {
    return std::nullopt;
  }
  // Groups are uneven, so their last tiles are emptier than the average group's.
  const auto count = [&](int64_t size, bool is_m, int tile) {
    return CeilDiv(size + (is_m && shape->grouped != 0 ? std::min<int64_t>(size / 3, tile / 4) : 0),
                   tile);
  };
  tiling.tiles_p =
      count(product.SizeP(choice.swap), choice.swap == 0, choice.tile_p * choice.cluster_p);
  tiling.tiles_q =
      count(product.SizeQ(choice.swap), choice.swap != 0, choice.tile_q * choice.cluster_q);
  if (shape->ByClasses()) {
    tiling.tiles_p = TilesOfClasses(product.m, int64_t{choice.tile_p} * choice.cluster_p);
    tiling.tiles_q =
        CeilDiv(product.n + MostShift(shape->shift_q), int64_t{choice.tile_q} * choice.cluster_q);
  }
  tiling.band =
      shape->one_tile != 0 ? tiling.tiles_p : std::min<int64_t>(choice.band, tiling.tiles_p);
  tiling.tiles = tiling.tiles_p * tiling.tiles_q * product.batch;
  const int64_t step_k = int64_t{shape->SlabK()} * shape->slabs;
  tiling.steps =
      CeilDiv(product.k[0] + MostShift(shape->shift_k), step_k) + CeilDiv(product.k[1], step_k);
  tiling.resident = std::max(1, kResidentClusters[tiling.cluster] * product.target.units() / 132);
  tiling.units = tiling.resident * choice.blocks;
  if (shape->one_tile != 0) tiling.units = tiling.tiles * choice.split_k;
  if (shape->sharing == kAlone)
    tiling.units = std::min(tiling.units, tiling.tiles * choice.split_k);

  // A grid's second and third axes are short.
  constexpr int kMostBlocks = 65535;
  const Expr& q_size = choice.swap != 0 ? product.view.m : product.view.n;
  if (shape->one_tile != 0 && (q_size.largest() / choice.tile_q + 2 > kMostBlocks ||
                               product.view.batch.largest() * choice.split_k > kMostBlocks)) {
    return std::nullopt;
  }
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
