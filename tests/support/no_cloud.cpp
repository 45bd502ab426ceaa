// Applies tests/no_cloud.txt before any test runs.
#include <gtest/gtest.h>

#include <fstream>
#include <string>

#include "core/platform/process.hpp"
#include "support/system.hpp"

namespace tensorkeep::test {
namespace {

void remove_variables_starting_with(std::string_view prefix) {
  for (const std::string& name : variable_names()) {
    if (name.starts_with(prefix)) set_variable(name.c_str(), nullptr);
  }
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
        set_variable(line.substr(0, equals).c_str(), line.substr(equals + 1).c_str());
      }
    }
  }
};

// NOLINTNEXTLINE(cert-err58-cpp, bugprone-throwing-static-initialization): as googletest asks
const testing::Environment* const no_cloud = testing::AddGlobalTestEnvironment(new NoCloud);

TEST(TestSetUp, MetadataLookUpsAreOffAndOnLoopback) {
  EXPECT_EQ(platform::environment_variable("AWS_EC2_METADATA_DISABLED"), "true");
  EXPECT_EQ(platform::environment_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
            "http://127.0.0.1:1");
}

}  // namespace
}  // namespace tensorkeep::test
