// Applies tests/no_cloud.txt before any test runs.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

namespace tensorkeep::test {
namespace {

void remove_variables_starting_with(std::string_view prefix) {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with(prefix)) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) ::unsetenv(name.c_str());
}

class NoCloud final : public testing::Environment {
  void SetUp() override {
    std::ifstream settings(NO_CLOUD_SETTINGS);
    ASSERT_TRUE(settings.is_open());
    for (std::string line; std::getline(settings, line);) {
      if (line.empty() || line.starts_with('#')) continue;
      if (line.ends_with('*')) {
        remove_variables_starting_with(line.substr(0, line.size() - 1));
      } else {
        const std::size_t equals = line.find('=');
        ::setenv(line.substr(0, equals).c_str(), line.substr(equals + 1).c_str(), 1);
      }
    }
  }
};

// NOLINTNEXTLINE(cert-err58-cpp, bugprone-throwing-static-initialization): as googletest asks
const testing::Environment* const no_cloud = testing::AddGlobalTestEnvironment(new NoCloud);

TEST(TestSetUp, MetadataLookUpsAreOffAndOnLoopback) {
  EXPECT_STREQ(std::getenv("AWS_EC2_METADATA_DISABLED"), "true");
  EXPECT_STREQ(std::getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "http://127.0.0.1:1");
}

}  // namespace
}  // namespace tensorkeep::test
