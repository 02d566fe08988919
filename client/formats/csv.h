// CSV text as rows of cells, and back.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tilesmith {

inline constexpr int kMaxCsvColumns = 16384;

struct CsvRow {
  // The line on which it starts, from 1.
  int line = 0;
  // Unquoted and trimmed.
  std::vector<std::string> cells;
};

// Reads RFC 4180 with any delimiter and any line ending. `text` must outlive it.
class CsvReader {
 public:
  CsvReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  // The next row that has something in it, or nothing at the end. INVALID_ARGUMENT names the line.
  absl::StatusOr<std::optional<CsvRow>> Next();

 private:
  // Stops before the delimiter or the line ending.
  absl::StatusOr<std::string> TakeCell();
  std::string_view TakeUnquoted();

  std::string_view rest_;
  char delimiter_;
  int line_ = 1;
};

// One row, with commas and its line ending. A cell that a spreadsheet would run as a formula gets
// an apostrophe before it, and so stays text.
std::string CsvLine(const std::vector<std::string>& cells);

// A cell without the apostrophe that CsvLine gave it.
std::string_view WithoutFormulaGuard(std::string_view cell);

}  // namespace tilesmith
