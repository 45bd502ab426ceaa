#include "core/base/limits.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "core/base/arithmetic.hpp"
#include "core/base/environment.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

struct LimitRow {
  std::string_view name;
  std::uint64_t usual;
  /// Past it, an index or the stack would overflow.
  std::uint64_t most;
  std::string_view excess;
};

constexpr auto limit_rows = std::to_array<LimitRow>({
    {"header_bytes", 100'000'000, 2'000'000'000, "its header has more than {} bytes"},
    {"tensors", 250'000, 1'000'000'000, "it has more than {} tensors"},
    {"rank", 64, 1'000, "it has more than {} dimensions"},
    {"nesting", 200, 1'000, "it is nested more than {} deep"},
    {"pickle_steps", 8'000'000, 2'000'000'000, "its pickle takes more than {} steps"},
    {"expansion", 64, 1'000'000'000, "it expands to more than {} times its size"},
    {"line_bytes", 100'000'000, 1'000'000'000'000, "a line has more than {} bytes"},
    {"window_bytes", 67'108'864, 2'147'483'648, "its window has more than {} bytes"},
});

/// 0 until it is set or first asked for.
std::array<std::atomic<std::uint64_t>, limit_rows.size()> values{};

const LimitRow& row_of(Limit limit) { return limit_rows.at(static_cast<std::size_t>(limit)); }

void check_settable(Limit limit, std::uint64_t value) {
  const LimitRow& row = row_of(limit);
  if (value > row.most)
    fail(ErrorCode::invalid_argument, "{} can be at most {}", row.name, with_commas(row.most));
}

std::uint64_t starting_value(Limit limit) {
  std::uint64_t value = 0;
  for (std::string_view rest = environment_variable("TENSORKEEP_LIMITS"); !rest.empty();) {
    const std::string_view setting = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), setting.size() + 1));
    if (trimmed(setting).empty()) continue;
    try {
      if (const auto [named, given] = parse_limit(setting); named == limit) value = given;
    } catch (const Error& error) {
      fail(error.code(), "in TENSORKEEP_LIMITS, {}", error.cause());
    }
  }
  return value > 0 ? value : row_of(limit).usual;
}

}  // namespace

std::vector<std::string_view> limit_names() {
  std::vector<std::string_view> names(limit_rows.size());
  std::ranges::transform(limit_rows, names.begin(), &LimitRow::name);
  return names;
}

Limit limit_named(std::string_view name) {
  const auto* found = std::ranges::find(limit_rows, name, &LimitRow::name);
  if (found != limit_rows.end()) return static_cast<Limit>(found - limit_rows.begin());
  fail(ErrorCode::invalid_argument, "there is no limit {}. Use one of {}", quote(name),
       fmt::join(limit_names(), ", "));
}

std::pair<Limit, std::uint64_t> parse_limit(std::string_view setting) {
  const std::size_t equals = setting.find('=');
  const auto value = parse_count(trimmed(setting.substr(equals + 1)));
  if (equals == std::string_view::npos || !value) {
    fail(ErrorCode::invalid_argument, "{} is not a name and a whole number, such as rank=100",
         quote(setting));
  }
  const Limit limit = limit_named(trimmed(setting.substr(0, equals)));
  check_settable(limit, *value);
  return {limit, *value};
}

std::uint64_t get_limit(Limit limit) {
  auto& value = values.at(static_cast<std::size_t>(limit));
  std::uint64_t known = value.load(std::memory_order_relaxed);
  if (known > 0) return known;
  const std::uint64_t first = starting_value(limit);
  return value.compare_exchange_strong(known, first) ? first : known;
}

void set_limit(Limit limit, std::uint64_t value) {
  check_settable(limit, value);
  values.at(static_cast<std::size_t>(limit)) = value;
}

void fail_limit(Limit limit, std::string_view excess) {
  fail(ErrorCode::limit_exceeded,
       "{0}. If it is not damaged and you trust it, raise the limit with --limit {1}=N or "
       "set_limit(\"{1}\", N)",
       excess, row_of(limit).name);
}

void check_limit(Limit limit, std::uint64_t count) {
  if (const std::uint64_t most = get_limit(limit); count > most)
    fail_limit(limit, fmt::format(fmt::runtime(row_of(limit).excess), with_commas(most)));
}

void check_per_tensor(std::uint64_t count, std::uint64_t for_each_tensor, std::string_view things) {
  if (const std::uint64_t most = for_each_tensor * get_limit(Limit::tensors); count > most)
    fail_limit(Limit::tensors, fmt::format("it has more than {} {}", with_commas(most), things));
}

std::uint64_t expansion_allowance(std::uint64_t stored_bytes) {
  const std::uint64_t ratio = get_limit(Limit::expansion);
  // A small file may be all zeros, so each is counted as 16 MiB larger.
  return ratio * (std::min(stored_bytes, (std::uint64_t{1} << 62U) / ratio) + 16 * mib);
}

}  // namespace tensorkeep
