#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace tensorkeep {

/// Finds which of many texts a name contains, without trying each.
class TextIndex {
 public:
  enum class Place : std::uint8_t { start, end, anywhere };

  void add(std::string text, Place place, std::size_t number);
  /// The numbers of the texts that `name` has in their places, in ascending order and each once.
  std::vector<std::size_t> find(const std::string& name) const;

 private:
  struct Texts {
    std::unordered_multimap<std::string, std::size_t> numbers;
    std::set<std::size_t> lengths;
  };

  /// By place.
  std::array<Texts, 3> texts_;
};

}  // namespace tensorkeep
