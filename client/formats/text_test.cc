#include "client/formats/text.h"

#include <string>

#include "gtest/gtest.h"

namespace tilesmith {
namespace {

TEST(TextTest, TrimsSpacesOfBothKinds) {
  EXPECT_EQ(Trim(" \u00a0 \ta b\u00a0\r "), "a b");
  EXPECT_EQ(Trim("\u00a0"), "");
}

TEST(TextTest, SpellsNamesOneWay) {
  EXPECT_EQ(Identifier(" A Leading-Stride "), "a_leading_stride");
}

TEST(TextTest, ShowsControlCharactersAndKeepsTheRest) {
  EXPECT_EQ(Printable("a\x1b[2J\n\u009b\x7f"), R"(a\x1b[2J\x0a\x9b\x7f)");
  EXPECT_EQ(Printable("größe \"行\" \u00a9"), "größe \"行\" \u00a9");
  EXPECT_EQ(Printable("\xff\x1b"), R"(\xff\x1b)");
}

TEST(TextTest, QuotingCutsBetweenCharacters) {
  const std::string start(47, 'a');
  EXPECT_EQ(Quoted(start + "行行"), "\"" + start + "...\"");
}

}  // namespace
}  // namespace tilesmith
