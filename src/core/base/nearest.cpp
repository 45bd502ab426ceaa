#include "core/base/nearest.hpp"

#include <algorithm>
#include <vector>

#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

/// Each run of three characters, sorted. Dots count as underscores, as some names are flattened.
std::vector<std::uint32_t> trigrams_of(std::string_view name) {
  std::vector<std::uint32_t> trigrams;
  std::uint32_t last = 0;
  for (const char letter : name) {
    last = (last << 8 | static_cast<unsigned char>(letter == '.' ? '_' : letter)) & 0xFFFFFF;
    trigrams.push_back(last);
  }
  std::ranges::sort(trigrams);
  return trigrams;
}

}  // namespace

std::string nearest_names(std::string_view wanted, std::span<const std::string_view> names,
                          std::size_t most) {
  constexpr std::size_t longest = 256;
  const std::vector<std::uint32_t> own = trigrams_of(wanted.substr(0, longest));
  std::vector<std::pair<std::size_t, std::string_view>> distances;
  distances.reserve(names.size());
  std::vector<std::uint32_t> unshared;
  for (const std::string_view name : names) {
    unshared.clear();
    std::ranges::set_symmetric_difference(own, trigrams_of(name.substr(0, longest)),
                                          std::back_inserter(unshared));
    distances.emplace_back(unshared.size(), name);
  }
  const auto shown = std::span(distances).first(std::min(most, distances.size()));
  std::ranges::partial_sort(distances, distances.begin() + std::ssize(shown));
  std::string text;
  for (const auto& [distance, name] : shown) text += (text.empty() ? "" : ", ") + quote(name);
  return text;
}

}  // namespace tensorkeep
