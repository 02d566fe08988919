#include "tuner/measure/reference.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/problem/problem.h"

namespace tilesmith {

std::vector<Position> SamplePositions(const Tensor& output, int64_t terms, v1::Backend backend) {
  const int64_t rows = output.rows.typical();
  const int64_t columns = output.columns.typical();
  const int64_t total = output.batch.typical() * rows * columns;
  const int64_t work = int64_t{1} << (backend == v1::CPU ? 24 : 28);
  const int64_t count =
      std::min(total, std::clamp<int64_t>(work / std::max<int64_t>(terms, 1), 1024, 32768));
  std::mt19937_64 random(total);
  std::vector<Position> positions;
  positions.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = i * total / count;
    const int64_t end = (i + 1) * total / count;
    const int64_t index =
        i + 1 == count ? total - 1 : begin + static_cast<int64_t>(random() % (end - begin));
    Position position = {index / columns / rows, index / columns % rows, index % columns};
    if (count < total && i + 1 < count) {
      if (i % 32 == 0) position.row = 0;
      if (i % 32 == 8) position.row = rows - 1;
      if (i % 32 == 16) position.column = 0;
      if (i % 32 == 24) position.column = columns - 1;
    }
    positions.push_back(position);
  }
  return positions;
}

double RoundingBound(v1::DataType type, double value) {
  switch (type) {
    case v1::INT32:
      return 0;
    case v1::BF16:
      return 0x1p-8 * std::abs(value);
    case v1::FP16:
      return 0x1p-11 * std::abs(value) + 0x1p-25;
    default:
      return 0x1p-24 * std::abs(value);
  }
}

double SummationBound(const v1::Problem& problem, int64_t terms) {
  const v1::DataType type = MainDataType(problem);
  const auto count = static_cast<double>(terms);
  if (type == v1::INT8) return 0;
  if (type == v1::FP32 && !problem.numerics().allow_tf32()) return 0x1p-21 * (1 + std::sqrt(count));
  // Tensor cores cut off their running sum, so each step errs the same way.
  double bound = 0x1p-20 * (1 + std::sqrt(count)) + 0x1p-25 * count;
  if (type == v1::FP32) bound += 0x1p-8;
  if (IsFp8(type)) bound += 0x1p-9;
  if (problem.numerics().allow_fast_accumulation()) bound += 0x1p-16 * count;
  return bound;
}

}  // namespace tilesmith
