#include "core/platform/program.hpp"

#include "support/expect.hpp"
#include "support/system.hpp"

namespace tensorkeep::test {
namespace {

platform::ProgramResult run_python(
    std::vector<std::string> arguments, const std::function<void()>& on_wait = [] {}) {
  arguments.insert(arguments.begin(), {is_windows ? "python" : "python3", "-I", "-c"});
  return platform::run_program(arguments, 100'000, on_wait);
}

TEST(Programs, GetEachArgumentAsItWasGiven) {
  const auto result =
      run_python({"import sys; sys.stdout.buffer.write('|'.join(sys.argv[1:]).encode() * 999)",
                  "a b", "", R"(\"c\\")", "d\\", "&ü"});
  std::string expected;
  for (int turn = 0; turn < 999; ++turn) expected += R"(a b||\"c\\"|d\|&ü)";
  EXPECT_TRUE(result.has_succeeded);
  EXPECT_TRUE(same_bytes(result.output, expected));
}

TEST(Programs, ThatFailOrAreMissingOrHangAreToldApart) {
  EXPECT_FALSE(run_python({"raise SystemExit(3)"}).has_succeeded);
  EXPECT_THROW(platform::run_program({"tensorkeep-no-such-program"}, 1, [] {}), std::system_error);
  EXPECT_ERROR(cancelled, run_python({"import time; time.sleep(1000)"},
                                     [] { throw Error(ErrorCode::cancelled, "stop"); }));
}

}  // namespace
}  // namespace tensorkeep::test
