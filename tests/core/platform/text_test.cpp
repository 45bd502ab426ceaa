// What each platform answers in its own way, and all must answer alike.
#include <cmath>

#include "core/platform/glob.hpp"
#include "core/platform/numbers.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/variable.hpp"

namespace tensorkeep::test {
namespace {

TEST(Platform, GlobsMatchAsPosixSays) {
  using Pair = std::pair<const char*, const char*>;
  for (const auto& [glob, text] : std::initializer_list<Pair>{{"", ""},
                                                              {"*", ""},
                                                              {"*", "a/b.c"},
                                                              {"*.b*c", "a.b.bcc"},
                                                              {"a?c", "a.c"},
                                                              {"[a-c]x", "bx"},
                                                              {"[!a-c]", "d"},
                                                              {"[^a]", "b"},
                                                              {"[]a]", "]"},
                                                              {"[a-]", "-"},
                                                              {"[[:digit:]]*", "7up"},
                                                              {R"(a\*)", "a*"},
                                                              {"a[", "a["},
                                                              {"*ü*", "grün"}})
    EXPECT_TRUE(platform::matches_glob(glob, text)) << glob << " and " << text;
  for (const auto& [glob, text] : std::initializer_list<Pair>{{"", "a"},
                                                              {"?", ""},
                                                              {"a", "A"},
                                                              {"*.b", "a.bc"},
                                                              {"[a-c]", "d"},
                                                              {"[!a]", "a"},
                                                              {R"(a\*)", "ab"},
                                                              {"[[:digit:]]", "a"},
                                                              {"a\\", "a\\"}})
    EXPECT_FALSE(platform::matches_glob(glob, text)) << glob << " and " << text;
  EXPECT_FALSE(platform::matches_glob("*a*a*a*a*a*a*a*a*a*b", std::string(5000, 'a')));
}

TEST(Platform, DoublesAreParsedAsFromCharsDoes) {
  Random random(1);
  const std::vector<std::string> pieces{
      "0", "1", "7",   "45",  "308",      "324", "999",
      ".", ".", "e",   "E",   "-",        "+",   " ",
      ",", "x", "inf", "nan", "infinity", "4.9", "1234567890123456789"};
  for (int turn = 0; turn < 20'000; ++turn) {
    std::string text;
    for (std::uint64_t left = random.between(0, 5); left > 0; --left)
      text += pieces[random.between(0, pieces.size() - 1)];
    double expected = 5;
    double found = 5;
    const auto standard = std::from_chars(text.data(), text.data() + text.size(), expected);
    ASSERT_TRUE(platform::parse_double(text, found) == standard) << text;
    ASSERT_TRUE(found == expected || (std::isnan(found) && std::isnan(expected))) << text;
  }
}

TEST(Platform, VariablesAreUtf8) {
  const std::string value = "模型 ü " + std::string(1000, 'x');
  const ScopedVariable variable("TENSORKEEP_TEST_VALUE", value.c_str());
  EXPECT_EQ(platform::environment_variable("TENSORKEEP_TEST_VALUE"), value);
  EXPECT_EQ(platform::environment_variable("TENSORKEEP_TEST_UNSET"), "");
}

}  // namespace
}  // namespace tensorkeep::test
