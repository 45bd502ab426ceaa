#include "core/safetensors/shard_names.hpp"

#include <fmt/format.h>

namespace tensorkeep {

std::string shard_name(std::string_view stem, std::size_t position, std::size_t count) {
  return fmt::format("{}-{:05}-of-{:05}.safetensors", stem, position + 1, count);
}

std::optional<std::string_view> shard_stem(std::string_view name) {
  constexpr std::string_view digits = "0123456789";
  constexpr std::string_view between = "-of-";
  const std::size_t middle = name.rfind(between);
  if (middle == std::string_view::npos) return std::nullopt;
  const std::string_view before = name.substr(0, middle);
  const std::string_view after = name.substr(middle + between.size());
  const std::size_t dash = before.find_last_not_of(digits);
  const std::size_t dot = after.find_first_not_of(digits);
  const bool numbered = dash != std::string_view::npos && dash + 1 < before.size() &&
                        (before[dash] == '-' || before[dash] == '_');
  const bool counted = dot != std::string_view::npos && dot > 0 && after[dot] == '.';
  return numbered && counted ? std::optional(before.substr(0, dash)) : std::nullopt;
}

}  // namespace tensorkeep
