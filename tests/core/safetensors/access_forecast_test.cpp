#include "core/safetensors/access_forecast.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/base/arithmetic.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

constexpr std::size_t forecast_layers = 120;
constexpr std::uint64_t forecast_tensor_bytes = 8 * mib;

/// A file whose order of offsets is neither order of its names.
class Forecasts : public testing::Test {
 protected:
  static std::string name_of(std::size_t layer) { return fmt::format("layers.{}.weight", layer); }

  static Header make_header() {
    std::string json;
    for (std::size_t at = 0; at < forecast_layers; ++at) {
      json += fmt::format(R"({}"{}":{{"dtype":"U8","shape":[{}],"data_offsets":[{},{}]}})",
                          at == 0 ? '{' : ',', name_of(at * 49 % forecast_layers),
                          forecast_tensor_bytes, at * forecast_tensor_bytes,
                          (at + 1) * forecast_tensor_bytes);
    }
    const std::string start = file_with_header(json + '}');
    return parse_header(std::as_bytes(std::span(start)),
                        start.size() + forecast_layers * forecast_tensor_bytes);
  }

  /// Returns how many of the requests were expected when they came.
  std::size_t play(const std::vector<std::size_t>& requests) {
    AccessForecast forecast(header);
    std::size_t foreseen = 0;
    expected.clear();
    expected_in_all = 0;
    for (const std::size_t index : requests) {
      foreseen += expected.erase(index);
      const AccessForecast::Change change = forecast.note(index);
      for (const std::size_t each : change.withdrawn) EXPECT_EQ(expected.erase(each), 1U);
      for (const std::size_t each : change.expected) EXPECT_TRUE(expected.insert(each).second);
      expected_in_all += change.expected.size();
      EXPECT_LE(expected.size() * forecast_tensor_bytes, AccessForecast::most_bytes);
    }
    return foreseen;
  }

  std::vector<std::vector<std::size_t>> orders() const {
    std::vector<std::size_t> by_offset(forecast_layers);
    std::iota(by_offset.begin(), by_offset.end(), 0);
    std::vector<std::size_t> by_number;
    by_number.reserve(forecast_layers);
    for (const std::size_t layer : by_offset)
      by_number.push_back(header.find(name_of(layer)).value());
    return {by_offset, {header.by_name().begin(), header.by_name().end()}, by_number};
  }

  const Header header = make_header();
  std::set<std::size_t> expected;
  std::size_t expected_in_all = 0;
};

TEST_F(Forecasts, EachKnownOrderIsFollowedEvenByRacingThreads) {
  for (std::vector<std::size_t> order : orders()) {
    EXPECT_GE(play(order), forecast_layers - 12);
    EXPECT_TRUE(expected.empty());
    for (auto four = order.begin(); four != order.end(); four += 4) std::reverse(four, four + 4);
    EXPECT_GE(play(order), forecast_layers - 16);
  }
}

TEST_F(Forecasts, AFewTensorsOrScatteredOnesExpectNothing) {
  play({10, 11, 12, 13, 14, 15, 16});
  EXPECT_EQ(expected_in_all, 0U);
  play(std::vector<std::size_t>(50, 3));
  EXPECT_EQ(expected_in_all, 0U);
  // As a rank that takes one expert of every few.
  play({0, 1, 2, 20, 21, 22, 40, 41, 42, 60, 61, 62, 80, 81, 82, 100, 101, 102});
  EXPECT_EQ(expected_in_all, 0U);
}

TEST_F(Forecasts, NoMoreIsExpectedThanWasAskedForAndAJumpWithdrawsIt) {
  std::vector<std::size_t> requests{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  play(requests);
  EXPECT_EQ(expected.size(), requests.size());
  requests.push_back(100);
  play(requests);
  EXPECT_TRUE(expected.empty());
}

}  // namespace
}  // namespace tensorkeep::test
