#include "stores/aws/key_cache.hpp"

#include <atomic>
#include <thread>

#include "core/base/workers.hpp"
#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

using namespace std::chrono_literals;
using remote::AwsKeys;

remote::Moment in(std::chrono::milliseconds time) {
  return std::chrono::time_point_cast<remote::Moment::duration>(std::chrono::system_clock::now()) +
         time;
}

TEST(KeyConcurrency, ThreadsThatAreRefusedTogetherCauseOneRenewal) {
  std::atomic<int> fetches{0};
  const remote::KeySource source{"a source", "refused together", [&] {
                                   std::this_thread::sleep_for(10ms);
                                   return AwsKeys{std::to_string(++fetches), "secret", "token",
                                                  in(1h)};
                                 }};
  const remote::Credentials first = current_keys(source).as_credentials();
  for_each_index(16, 16, [&](std::size_t) {
    EXPECT_TRUE(replace_refused_keys(source, first));
    EXPECT_EQ(current_keys(source).id, "2");
  });
  EXPECT_EQ(fetches, 2);
}

TEST(KeyConcurrency, NoThreadGetsPartsOfTwoKeysWhileTheyAreRenewed) {
  std::atomic<int> fetches{0};
  const remote::KeySource source{"a source", "short-lived", [&] {
                                   const std::string number = std::to_string(++fetches);
                                   return AwsKeys{number, number, number, in(200ms)};
                                 }};
  for_each_index(4, 4, [&](std::size_t) {
    while (fetches < 4) {
      const AwsKeys keys = current_keys(source);
      ASSERT_TRUE(keys.id == keys.secret && keys.id == keys.token);
    }
  });
}

TEST(KeyConcurrency, AFailureIsNotRememberedAndIsNeverAMissingFile) {
  bool works = false;
  const remote::KeySource source{"a source", "fails at first", [&] {
                                   if (!works) throw Error(ErrorCode::not_found, "no token");
                                   return AwsKeys{"id", "secret"};
                                 }};
  EXPECT_ERROR(io, current_keys(source));
  works = true;
  EXPECT_EQ(current_keys(source).id, "id");
}

}  // namespace
}  // namespace tensorkeep::test
