#include "formats/to_torch/plain_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.hpp"

namespace tensorkeep::to_torch {
namespace {

using state::Kind;
using state::Value;
using Packed = std::span<const std::uint8_t>;

std::optional<std::string> path_text(const std::vector<Value>& parts, char separator) {
  std::string path;
  for (const Value& part : parts) {
    if (!part.text()) return std::nullopt;
    const bool is_drive = separator == '\\' && path.size() == 2 && path[1] == ':';
    if (!path.empty() && !path.ends_with(separator) && !is_drive) path += separator;
    path += *part.text();
  }
  return path.empty() ? "." : path;
}

std::string date_text(Packed date) {
  // The month's highest bit tells apart the two hours that repeat when clocks go back.
  return fmt::format("{:04}-{:02}-{:02}", date[0] * 256 + date[1], date[2] % 128, date[3]);
}

std::string time_text(Packed time) {
  const int microseconds = (time[3] * 256 + time[4]) * 256 + time[5];
  return fmt::format("{:02}:{:02}:{:02}", time[0] % 128, time[1], time[2]) +
         (microseconds != 0 ? fmt::format(".{:06}", microseconds) : "");
}

/// The offset of a named zone depends on rules that are not in the file, so its name is given.
std::string zone_text(const Value& zone) {
  if (zone.is_none()) return "";
  const Value first = zone.each_argument()[0];
  const auto seconds = zone.name() == "datetime:timezone" ? seconds_of(first) : std::nullopt;
  if (!seconds || std::abs(*seconds) >= 86400)
    return fmt::format("[{}]", abbreviate(first.text().value_or(zone.name())));
  const auto whole = static_cast<int>(std::abs(*seconds));
  return fmt::format("{}{:02}:{:02}", *seconds < 0 ? '-' : '+', whole / 3600, whole / 60 % 60) +
         (whole % 60 != 0 ? fmt::format(":{:02}", whole % 60) : "");
}

std::optional<std::string> moment_text(std::string_view kind, const std::vector<Value>& arguments) {
  constexpr std::size_t date_bytes = 4;
  constexpr std::size_t time_bytes = 6;
  const bool has_date = kind == "date" || kind == "datetime";
  const bool has_time = kind == "time" || kind == "datetime";
  if (arguments.empty() || arguments[0].kind() != Kind::bytes || !(has_date || has_time))
    return std::nullopt;
  const Tensor bytes = arguments[0].tensor().value();
  if (bytes.bytes() != (has_date ? date_bytes : 0) + (has_time ? time_bytes : 0))
    return std::nullopt;
  const std::vector<std::uint8_t> packed = bytes.values<std::uint8_t>();
  if (!has_time) return date_text(packed);
  return (has_date ? date_text(packed) + "T" : "") + time_text(Packed(packed).last(time_bytes)) +
         zone_text(arguments.size() > 1 ? arguments[1] : Value());
}

std::optional<std::string> uuid_text(const Value& number) {
  const std::string digits = fmt::format("{:0>32}", number.hexadecimal());
  if (number.kind() != Kind::integer || digits.size() != 32) return std::nullopt;
  return fmt::format("{}-{}-{}-{}-{}", digits.substr(0, 8), digits.substr(8, 4),
                     digits.substr(12, 4), digits.substr(16, 4), digits.substr(20));
}

/// The state is a version, the byte order, and three parts that only compound dtypes have.
std::optional<std::string> dtype_text(const Value& code, const std::vector<Value>& state) {
  if (state.size() != 8 || !state[1].text() || !state[2].is_none() || !state[3].is_none() ||
      !code.text())
    return std::nullopt;
  return std::string(*state[1].text()).append(*code.text());
}

}  // namespace

std::optional<double> seconds_of(const Value& instance) {
  if (instance.name() != "datetime:timedelta" || instance.each_argument().size() != 3)
    return std::nullopt;
  const std::vector<Value> parts = instance.arguments();
  const auto is_integer = [](const Value& part) { return part.integer().has_value(); };
  if (!std::ranges::all_of(parts, is_integer)) return std::nullopt;
  const auto part = [&](std::size_t index) { return static_cast<double>(*parts[index].integer()); };
  return part(0) * 86400 + part(1) + part(2) / 1e6;
}

std::optional<std::string> text_for(const Value& instance) {
  const std::string_view name = instance.name();
  const std::string_view module = name.substr(0, name.find(':'));
  const std::string_view kind = name.substr(module.size() + 1);
  if ((module == "pathlib" || module == "pathlib._local") && kind.ends_with("Path"))
    return path_text(instance.arguments(), kind.ends_with("WindowsPath") ? '\\' : '/');
  if (module == "datetime") return moment_text(kind, instance.arguments());
  if (name == "uuid:UUID") return uuid_text(instance.attribute("int"));
  if (name == "numpy:dtype" && !instance.arguments().empty() &&
      instance.state().kind() == Kind::tuple)
    return dtype_text(instance.arguments()[0], instance.state().items());
  return std::nullopt;
}

}  // namespace tensorkeep::to_torch
