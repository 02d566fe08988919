// Users' text, on its way in from a file and on its way out to a terminal.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tilesmith {

// Valid UTF-8 with no NUL.
bool IsText(std::string_view bytes);

// Without the white space at its ends, no-break spaces included.
std::string_view Trim(std::string_view text);

// The one spelling of a column's or a value's name: "A leading-stride" is "a_leading_stride".
std::string Identifier(std::string_view text);

// With control characters written as \xNN, so that a terminal shows them and does not obey them.
std::string Printable(std::string_view text);

// Printable, cut short and in quotes, for a message.
std::string Quoted(std::string_view text);

// `status`, with "PLACE: " before its message.
absl::Status At(std::string_view place, const absl::Status& status);

}  // namespace tilesmith
