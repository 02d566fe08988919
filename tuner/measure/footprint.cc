#include "tuner/measure/footprint.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "kernels/problem/problem.h"

namespace tilesmith {
namespace {

constexpr int kMostSets = 256;
// The reference, a vendor library's workspace, and a GPU context.
constexpr double kOtherBytes = 0.75 * (1 << 30);
constexpr double kGibibyte = 1 << 30;

}  // namespace

Footprint FootprintOf(const v1::Problem& problem, const v1::Target& target) {
  Footprint footprint;
  footprint.set_bytes = kGuardBytes;
  for (const Tensor& operand : OperandsOf(problem)) {
    footprint.offsets.push_back(footprint.set_bytes + operand.alignment_bytes % 16);
    footprint.set_bytes += RoundUp(operand.SpanBytes().typical() + 16, 1024) + kGuardBytes;
  }
  const auto touched = std::max<int64_t>(static_cast<int64_t>(LeastBytes(problem)), 1);
  // An operand that is partly cached still gains, so rotation goes well past the cache's size.
  const int64_t wanted = CeilDiv(4 * target.cache_bytes(), touched);
  // Widely strided operands are large but touch little, and get few copies.
  const int64_t affordable = 16 * target.cache_bytes() / footprint.set_bytes;
  footprint.sets =
      static_cast<int>(std::clamp<int64_t>(std::min(wanted, affordable), 1, kMostSets));
  footprint.cold_cache = footprint.sets * touched >= 2 * target.cache_bytes();
  return footprint;
}

std::vector<int64_t> VerifiedSizes(const v1::Problem& problem) {
  if (!problem.has_range()) return {};
  const int64_t low = problem.range().min();
  const int64_t high = problem.range().has_max()
                           ? problem.range().max()
                           : std::min(LargestSize(problem.range()), 2 * TimedSize(problem) + 3);
  std::vector<int64_t> sizes = {low, high};
  for (const int thirds : {1, 2}) {
    sizes.push_back(std::min(high, (low + (high - low) * thirds / 3) | 1));
  }
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  std::erase(sizes, TimedSize(problem));
  return sizes;
}

absl::Status CheckFits(const v1::Problem& problem, const v1::Target& target) {
  if (IsEmpty(problem)) return absl::OkStatus();
  double bytes = kOtherBytes;
  const auto count = [&](int64_t size, bool rotated) {
    const v1::Problem fixed = AtSize(problem, size);
    double span = 0;
    for (const Tensor& operand : OperandsOf(fixed)) {
      span += static_cast<double>(operand.SpanBytes().typical());
    }
    if (span < static_cast<double>(target.memory_bytes())) {
      const Footprint footprint = FootprintOf(fixed, target);
      span = static_cast<double>(footprint.set_bytes) * (rotated ? footprint.sets : 1);
    }
    return span;
  };
  bytes += count(TimedSize(problem), /*rotated=*/true);
  if (HasHarshInputs(problem)) bytes += count(TimedSize(problem), /*rotated=*/false);
  // The other sizes are verified one at a time.
  const std::vector<int64_t> sizes = VerifiedSizes(problem);
  if (!sizes.empty()) bytes += count(sizes.back(), /*rotated=*/false);
  if (bytes <= static_cast<double>(target.memory_bytes())) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the problem is too big for %s: with its reference, guards and rotation it takes %.1f GiB, "
      "and the device has %.1f GiB; use smaller sizes",
      target.name(), bytes / kGibibyte, static_cast<double>(target.memory_bytes()) / kGibibyte));
}

}  // namespace tilesmith
