#include "client/formats/csv.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/formats/text.h"
#include "proto/status.h"

namespace tilesmith {
namespace {

// Looks past apostrophes too, so that a cell's own is never taken for the guard.
bool NeedsGuard(std::string_view cell) {
  do {
    cell = Trim(cell);
  } while (absl::ConsumePrefix(&cell, "'"));
  return cell.find_first_of("=+-@") == 0;
}

}  // namespace

std::string CsvLine(const std::vector<std::string>& cells) {
  const auto append = [](std::string* line, const std::string& cell) {
    const std::string text = NeedsGuard(cell) ? "'" + cell : cell;
    if (text.find_first_of(",;|\t\r\n\"") == std::string::npos) {
      *line += text;
    } else {
      absl::StrAppend(line, "\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
    }
  };
  return absl::StrJoin(cells, ",", append) + "\n";
}

std::string_view WithoutFormulaGuard(std::string_view cell) {
  return NeedsGuard(cell) ? absl::StripPrefix(cell, "'") : cell;
}

absl::StatusOr<std::optional<CsvRow>> CsvReader::Next() {
  CsvRow row;
  while (!rest_.empty()) {
    row.line = line_;
    row.cells.clear();
    do {
      if (row.cells.size() == kMaxCsvColumns) {
        return absl::InvalidArgumentError(
            absl::StrCat("line ", row.line, ": more than ", kMaxCsvColumns, " columns"));
      }
      ASSIGN_OR_RETURN(row.cells.emplace_back(), TakeCell());
    } while (absl::ConsumePrefix(&rest_, {&delimiter_, 1}));
    absl::ConsumePrefix(&rest_, "\r");
    absl::ConsumePrefix(&rest_, "\n");
    ++line_;
    if (!std::ranges::all_of(row.cells, &std::string::empty)) return row;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> CsvReader::TakeCell() {
  const std::string_view start = rest_;
  const std::string_view unquoted = TakeUnquoted();
  if (!unquoted.starts_with('"')) return std::string(unquoted);

  rest_ = start.substr(start.find('"') + 1);
  std::string cell;
  while (true) {
    const size_t quote = rest_.find('"');
    if (quote == std::string_view::npos) {
      return absl::InvalidArgumentError(
          absl::StrCat("line ", line_, ": a quote is never closed; close it or remove it"));
    }
    cell += rest_.substr(0, quote);
    rest_.remove_prefix(quote + 1);
    if (!absl::ConsumePrefix(&rest_, "\"")) break;
    cell += '"';
  }
  line_ += std::ranges::count(cell, '\n');
  if (const std::string_view after = TakeUnquoted(); !after.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("line ", line_, ": ", Quoted(after),
                     " follows a closing quote; write a quote inside a cell twice"));
  }
  return std::string(Trim(cell));
}

std::string_view CsvReader::TakeUnquoted() {
  const auto ends_cell = [this](char c) { return c == delimiter_ || c == '\r' || c == '\n'; };
  const std::string_view cell(rest_.begin(), std::ranges::find_if(rest_, ends_cell));
  rest_.remove_prefix(cell.size());
  return Trim(cell);
}

}  // namespace tilesmith
