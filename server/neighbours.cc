#include "server/neighbours.h"

#include <algorithm>
#include <utility>

namespace tilesmith {
namespace {

// Squared, to the box that reaches `width` from `corner` along each axis.
template <typename Corner>
float Distance(absl::Span<const float> point, const Corner& corner, float width) {
  float sum = 0;
  for (size_t axis = 0; axis < std::min(point.size(), corner.size()); ++axis) {
    const float offset = point[axis] - static_cast<float>(corner[axis]);
    const float gap = offset - std::clamp(offset, 0.0F, width);
    sum += gap * gap;
  }
  return sum;
}

}  // namespace

void Neighbours::Add(const ProblemPlace& place) {
  Corner corner;
  for (const float size : place.log_sizes) corner.push_back(static_cast<int8_t>(size));
  Cell& cell = cells_[corner];
  if (cell.members.size() < kCellCapacity) cell.members.emplace_back();
  cell.members[cell.added++ % kCellCapacity] = {place.key, place.log_sizes};
}

std::vector<Digest> Neighbours::Nearest(absl::Span<const float> log_sizes, size_t count) const {
  std::vector<std::pair<float, Digest>> nearest;
  for (const auto& [corner, cell] : cells_) {
    if (nearest.size() == count && Distance(log_sizes, corner, 1) > nearest.back().first) continue;
    for (const Neighbour& member : cell.members) {
      const std::pair entry(Distance(log_sizes, member.log_sizes, 0), member.key);
      nearest.insert(std::ranges::upper_bound(nearest, entry), entry);
      if (nearest.size() > count) nearest.pop_back();
    }
  }
  std::vector<Digest> keys;
  keys.reserve(nearest.size());
  for (const auto& [distance, key] : nearest) keys.push_back(key);
  return keys;
}

}  // namespace tilesmith
