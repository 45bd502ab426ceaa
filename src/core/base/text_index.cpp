#include "core/base/text_index.hpp"

#include <algorithm>
#include <utility>

namespace tensorkeep {

void TextIndex::add(std::string text, Place place, std::size_t number) {
  Texts& texts = texts_[static_cast<std::size_t>(place)];
  texts.lengths.insert(text.size());
  texts.numbers.emplace(std::move(text), number);
}

std::vector<std::size_t> TextIndex::find(const std::string& name) const {
  std::vector<std::size_t> found;
  std::string text;
  for (const Place place : {Place::start, Place::end, Place::anywhere}) {
    const Texts& texts = texts_[static_cast<std::size_t>(place)];
    for (const std::size_t length : texts.lengths) {
      if (length > name.size()) break;
      const std::size_t last = place == Place::start ? 0 : name.size() - length;
      for (std::size_t offset = place == Place::end ? last : 0; offset <= last; ++offset) {
        text.assign(name, offset, length);
        for (auto [at, end] = texts.numbers.equal_range(text); at != end; ++at)
          found.push_back(at->second);
      }
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace tensorkeep
