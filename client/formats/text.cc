#include "client/formats/text.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "utf8_validity.h"

namespace tilesmith {

bool IsText(std::string_view bytes) {
  return utf8_range::IsStructurallyValid(bytes) && !absl::StrContains(bytes, '\0');
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  do {
    text = absl::StripAsciiWhitespace(text);
  } while (absl::ConsumePrefix(&text, kNoBreakSpace) || absl::ConsumeSuffix(&text, kNoBreakSpace));
  return text;
}

std::string Identifier(std::string_view text) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(Trim(text)), {{" ", "_"}, {"-", "_"}});
}

std::string Printable(std::string_view text) {
  if (!IsText(text)) return absl::CHexEscape(text);
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    // U+0080 to U+009F are control characters too.
    const bool high_control = text[i] == '\xc2' && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    if (high_control) ++i;
    if (high_control || absl::ascii_iscntrl(text[i])) {
      absl::StrAppendFormat(&shown, "\\x%02x", static_cast<unsigned char>(text[i]));
    } else {
      shown += text[i];
    }
  }
  return shown;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 48;
  if (text.size() <= kLongest) return absl::StrCat("\"", Printable(text), "\"");
  const size_t whole_characters = utf8_range::SpanStructurallyValid(text.substr(0, kLongest));
  return absl::StrCat("\"", Printable(text.substr(0, whole_characters)), "...\"");
}

absl::Status At(std::string_view place, const absl::Status& status) {
  if (status.ok() || place.empty()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

}  // namespace tilesmith
