#include "core/base/glob_index.hpp"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "core/base/glob.hpp"

namespace tensorkeep {
namespace {

/// Plain text that every match of a glob has, and where.
using GlobPiece = std::pair<std::string_view, TextIndex::Place>;

/// Its start and its end, which may be empty, and then what lies between its wildcards.
std::vector<GlobPiece> pieces_of_glob(std::string_view glob) {
  constexpr std::string_view special = "*?[]\\";
  std::vector<GlobPiece> pieces{
      {glob.substr(0, glob.find_first_of(special)), TextIndex::Place::start},
      {glob.substr(glob.find_last_of(special) + 1), TextIndex::Place::end}};
  // What follows a bracket or a backslash need not stand for itself.
  std::size_t at = glob.find_first_of(special);
  while (at != std::string_view::npos && (glob[at] == '*' || glob[at] == '?')) {
    const std::size_t next = glob.find_first_of(special, at + 1);
    if (next != std::string_view::npos && next > at + 1)
      pieces.emplace_back(glob.substr(at + 1, next - at - 1), TextIndex::Place::anywhere);
    at = next;
  }
  return pieces;
}

}  // namespace

GlobIndex::GlobIndex(std::vector<std::string> globs) : globs_(std::move(globs)) {
  // To try so many globs costs less than to look for a piece all along a name.
  constexpr std::size_t few_globs = 8;
  std::map<GlobPiece, std::size_t> uses;
  for (const std::string& glob : globs_) {
    for (const GlobPiece& piece : pieces_of_glob(glob)) ++uses[piece];
  }
  const auto cost = [&](const GlobPiece& piece) {
    // Every name has an empty start.
    if (piece.first.empty()) return std::pair(globs_.size() + few_globs, std::ptrdiff_t{0});
    const std::size_t search = piece.second == TextIndex::Place::anywhere ? few_globs : 0;
    return std::pair(uses[piece] + search, -std::ssize(piece.first));
  };
  for (std::size_t position = 0; position < globs_.size(); ++position) {
    const auto [text, place] = std::ranges::min(pieces_of_glob(globs_[position]), {}, cost);
    index_.add(std::string(text), place, position);
  }
}

std::vector<std::size_t> GlobIndex::matches(const std::string& name) const {
  std::vector<std::size_t> found = index_.find(name);
  std::erase_if(found, [&](std::size_t at) { return !is_glob_match(globs_[at], name); });
  return found;
}

}  // namespace tensorkeep
