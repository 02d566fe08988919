// A line on a terminal that shows how far a `tune` has come.
#pragma once

#include <string>
#include <string_view>

#include "proto/job.pb.h"

namespace tilesmith {

// The bar, the count of problems, and the search under way: at most `width` characters of ASCII.
std::string ProgressLine(int done, int total, std::string_view label, const v1::Progress& search,
                         int width);

// Draws on stderr if that is a terminal, and otherwise does nothing.
class ProgressBar {
 public:
  explicit ProgressBar(int total);
  ~ProgressBar() { Clear(); }

  void Show(int done, std::string_view label, const v1::Progress& search);
  // Call before printing anything else.
  void Clear();

 private:
  const int total_;
  const bool enabled_;
  bool visible_ = false;
};

}  // namespace tilesmith
