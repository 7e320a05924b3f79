#include "base/text.h"

#include <gtest/gtest.h>

namespace convserve::test {
namespace {

using namespace std::string_literals;

TEST(Text, StaysAsItIsInAnyScript) {
  for (const std::string plain : {R"(C:\cats "a" 100%)", "café 猫 🐈", "می\u200cخواهم"}) {
    EXPECT_EQ(printable(plain), plain);
  }
}

TEST(Text, HasItsControlCharactersEscaped) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f\0z"s), R"(a\x1b[2J\x0a\x7f\x00z)");
  EXPECT_EQ(printable("\u009b \u2028"), R"(\xc2\x9b \xe2\x80\xa8)");
  EXPECT_EQ(as_utf8("two\nlines"), "two\nlines");
}

TEST(Text, HasBytesThatAreNotUtf8EscapedAndNotGuessed) {
  EXPECT_EQ(as_utf8("caf\xe9 \x9b \xed\xa0\x80 \xe7\x8c"), R"(caf\xe9 \x9b \xed\xa0\x80 \xe7\x8c)");
}

TEST(Text, QuotesKeepOtherPeoplesTextOnOneLine) {
  EXPECT_EQ(in_quotes("a\nb{}"), "'a\\x0ab{}'");
  EXPECT_EQ(in_quotes("caf\xe9 café"), "'caf\\xe9 café'");
  EXPECT_EQ(in_quotes(std::string(1000, 'x')).size(), 205);
}

}  // namespace
}  // namespace convserve::test
