#include "formats/to_torch/places.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "formats/state/other_names.hpp"

namespace tensorkeep::to_torch {
namespace {

constexpr std::size_t most_groups = 10'000;
constexpr std::size_t longest_step = 200;

/// Such as "layers.*.weight" for "layers.12.weight".
std::string without_numbers(std::string_view path) {
  std::string pattern;
  for (std::size_t start = 0; start <= path.size();) {
    const std::string_view part = path.substr(start, path.find('.', start) - start);
    pattern.append(start > 0 ? "." : "").append(parse_count(part) ? "*" : part);
    start += part.size() + 1;
  }
  return pattern;
}

}  // namespace

std::string Places::text(bool hides_numbers) const {
  if (steps_.empty()) return "(the whole file)";
  std::string path;
  for (const auto& [key, position] : steps_) {
    if (!path.empty()) path += '.';
    path +=
        key != nullptr ? state::key_text(*key, position, longest_step) : std::to_string(position);
  }
  return as_utf8(hides_numbers ? without_numbers(path) : path);
}

void Places::remark(std::string reason) {
  std::pair key(text(true), std::move(reason));
  if (groups_.size() >= most_groups && !positions_.contains(key)) key.first = "(other places)";
  const auto [found, is_new] = positions_.emplace(key, groups_.size());
  if (is_new) groups_.push_back({here(), key.first, key.second});
  ++groups_[found->second].count;
}

std::vector<Note> Places::notes() const {
  std::vector<Note> notes;
  notes.reserve(groups_.size());
  for (const auto& [first_place, pattern, reason, count] : groups_) {
    notes.push_back(count == 1
                        ? Note{first_place, reason}
                        : Note{pattern, fmt::format("{} ({} times)", reason, with_commas(count))});
  }
  return notes;
}

}  // namespace tensorkeep::to_torch
