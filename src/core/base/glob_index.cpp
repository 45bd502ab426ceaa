#include "core/base/glob_index.hpp"

#include <algorithm>

#include "core/base/glob.hpp"

namespace tensorkeep {

GlobIndex::GlobIndex(std::vector<std::string> globs) : globs_(std::move(globs)) {
  constexpr std::string_view special = "*?[]\\";
  for (std::size_t position = 0; position < globs_.size(); ++position) {
    const std::string& glob = globs_[position];
    std::string start = glob.substr(0, glob.find_first_of(special));
    std::string ending = glob.substr(glob.find_last_of(special) + 1);
    const bool goes_by_start = start.size() >= ending.size();
    End& end = goes_by_start ? starts_ : endings_;
    std::string& text = goes_by_start ? start : ending;
    end.lengths.insert(text.size());
    end.positions.emplace(std::move(text), position);
  }
}

std::vector<std::size_t> GlobIndex::matches(const std::string& name) const {
  std::vector<std::size_t> found;
  for (const End* end : {&starts_, &endings_}) {
    for (const std::size_t length : end->lengths) {
      if (length > name.size()) break;
      const std::string text = name.substr(end == &starts_ ? 0 : name.size() - length, length);
      for (auto [at, last] = end->positions.equal_range(text); at != last; ++at) {
        if (is_glob_match(globs_[at->second], name)) found.push_back(at->second);
      }
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace tensorkeep
