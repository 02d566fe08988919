// Files of problems: CSV whose columns are problem_options.h's, JSON Lines, or blas_log.h's logs.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/problem.pb.h"

namespace tilesmith {

inline constexpr size_t kMaxShapeFileBytes = size_t{16} << 20;
inline constexpr size_t kMaxShapes = 100'000;
inline constexpr size_t kMaxShapeNameBytes = 256;

struct Shape {
  // Where it starts in its file, from 1.
  int line = 0;
  // May be empty.
  std::string name;
  // Canonical.
  v1::Problem problem;
};

struct ShapeFile {
  // In the file's order, and never empty.
  std::vector<Shape> shapes;
  // The CSV columns that mean nothing here, as the file spells them. A misspelt option is one.
  std::vector<std::string> ignored_columns;
};

// Takes the whole file or none of it. INVALID_ARGUMENT names the line, the field and the remedy.
absl::StatusOr<ShapeFile> ParseShapeFile(std::string_view bytes);

// Also reads a pipe. Errors start with the path.
absl::StatusOr<ShapeFile> ReadShapeFile(const std::filesystem::path& path);

}  // namespace tilesmith
