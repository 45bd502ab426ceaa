#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/platform/numbers.hpp"
#include "tensorkeep/shards.hpp"

namespace tensorkeep {
namespace {

/// 0 if it is no unit.
double bytes_in_unit(std::string unit) {
  for (char& each : unit) each = static_cast<char>(std::toupper(static_cast<unsigned char>(each)));
  if (unit.ends_with('B')) unit.pop_back();
  if (unit.empty()) return 1;
  const std::size_t power = std::string_view("KMGT").find(unit.front());
  if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "I")) return 0;
  return std::pow(unit.size() > 1 ? 1024 : 1000, power + 1);
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  const std::string_view size = trimmed(text);
  double number = 0;
  const char* const unit = platform::parse_double(size, number).ptr;
  const double bytes = std::round(number * bytes_in_unit(std::string(trimmed({unit, size.end()}))));
  if (!(bytes >= 1 && bytes < 0x1p64)) {
    fail(ErrorCode::invalid_argument, "{} is not a size such as 5GB, 1.5GiB or 500MB", quote(text));
  }
  return static_cast<std::uint64_t>(bytes);
}

}  // namespace tensorkeep
