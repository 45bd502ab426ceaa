#include "core/base/text.hpp"

#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

using namespace std::string_view_literals;

TEST(Text, OrdinaryUnicodeIsPrintedAsItIs) {
  EXPECT_EQ(printable("h.0.caf\u00e9 \u5c42 \U0001F600"), "h.0.caf\u00e9 \u5c42 \U0001F600");
}

TEST(Text, WhatATerminalWouldActOnIsEscaped) {
  EXPECT_EQ(printable("\x1b[2J\r\n\t\0\x7f"sv), R"(\u001b[2J\r\n\t\u0000\u007f)");
  EXPECT_EQ(printable("\u009b\u2028\u200f"), R"(\u009b\u2028\u200f)");
  EXPECT_EQ(printable("\u202eab\u202c"), R"(\u202eab\u202c)");
}

TEST(Text, InvalidUtf8IsShownByteByByte) {
  EXPECT_EQ(printable("\x80z"), R"(\x80z)");
  EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)");                  // overlong
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // a surrogate
  EXPECT_EQ(printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // past U+10FFFF
  EXPECT_EQ(printable("\xe2\x82"), R"(\xe2\x82)");                  // cut short
}

TEST(Text, LongTextIsCutBetweenCharacters) {
  EXPECT_EQ(abbreviate("abcd", 4), "abcd");
  EXPECT_EQ(abbreviate("abcde", 4), "abcd...");
  EXPECT_EQ(abbreviate("abc\u00e9z", 4), "abc\u00e9...");
  EXPECT_EQ(abbreviate("abc\u00e9", 4), "abc\u00e9");
}

TEST(Text, HeaderStringsHaveOnlyTheEscapesThatJsonDemands) {
  std::string json;
  append_json_string(json, "\"\\/\b\f\x01\x7f\u2028");
  EXPECT_EQ(json, "\"\\\"\\\\/\\b\\f\\u0001\x7f\u2028\"");
}

TEST(Text, NumbersAreEasyToRead) {
  EXPECT_EQ(with_commas(999), "999");
  EXPECT_EQ(with_commas(548105200), "548,105,200");
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(999'950), "1.0 MB");
  EXPECT_EQ(format_bytes(UINT64_MAX), "18.4 EB");
}

TEST(Errors, TheInnermostContextWinsAndIsEscaped) {
  Error error(ErrorCode::corrupt, "cause");
  error.in_tensor("a\x1b").in_file("inner\n").in_tensor("b").in_file("outer").known_as("phrase");
  EXPECT_STREQ(error.what(), R"(inner\n: tensor 'a\u001b': cause [phrase])");
  EXPECT_EQ(error.file(), "inner\n");
}

}  // namespace
}  // namespace tensorkeep::test
