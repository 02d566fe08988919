#include "kernels/gemm/hopper/model.h"

#include <algorithm>
#include <cmath>

namespace tilesmith::hopper {

double PredictMicroseconds(const Product& product, const Tiling& tiling) {
  const Choice& c = tiling.choice;
  const Shape& s = tiling.shape;
  const double clock = 1650;
  const double items = tiling.tiles * c.split_k;
  double waves = std::ceil(items / tiling.resident);
  if (c.stream_k)
    waves = std::max(items / tiling.resident, std::floor(items / tiling.resident) + 0.25);
  const double slabs = CeilDiv(tiling.steps, c.cluster_k * c.split_k) * s.slabs;
  const double mma = s.Team() * s.Repeats() * 4 * std::max(s.tile_q / 2.0, 20 + s.tile_q / 4.0);
  const double in = s.SlabBytes() / 60.0;
  const double latency = 1300.0 / ((c.stages - 1) * s.slabs * c.blocks);
  const auto soft = [](double a, double b, double d) {
    return std::pow(std::pow(a, 6) + std::pow(b, 6) + std::pow(d, 6), 1 / 6.);
  };
  const double slab = soft(mma, in, latency) + 10.0 / s.slabs;
  const double store =
      s.tile_p * s.tile_q * product.output_bytes / (s.IsStaged() ? 40.0 : 20.0) / c.cluster_k;
  const double hidden = (s.deferred || s.ping_pong || c.blocks > 1) ? 0.15 : 1;
  const double sm = (waves * (slabs * slab + hidden * (store + 200))) / clock;
  const double k = product.k[0] + product.k[1];
  const double dram = product.batch *
                      ((product.m + product.n) * k * product.element_bytes +
                       1.0 * product.m * product.n * product.output_bytes) /
                      (0.9e-6 * product.target.memory_bytes_per_second());
  const double l2 = tiling.tiles * tiling.steps * s.slabs * 128.0 *
                    (s.tile_p * s.cluster_p + s.tile_q * s.cluster_q) / 6e6;
  double fixed =
      (tiling.leaves_room ? 1.6 : 2.2) + (1 - hidden) * store / clock - (c.prefetch > 0 ? 0.3 : 0);
  const double tile_bytes = s.tile_p * s.tile_q * 4.0;
  if (c.cluster_k > 1) fixed += 0.4 + tile_bytes / 40 / clock;
  if (c.split_k > 1) fixed += 1.3 + tile_bytes * items * s.Multicast() / 3e6;
  if (c.stream_k) fixed += 1.5 + tile_bytes / 20 / clock;
  return product.repack_us[c.in_place] + fixed + soft(sm, dram, l2);
}

}  // namespace tilesmith::hopper
