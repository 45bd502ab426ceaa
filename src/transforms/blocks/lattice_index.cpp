#include "transforms/blocks/lattice_index.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "core/base/made_once.hpp"
#include "transforms/blocks/lattices.hpp"

namespace tensorkeep {
namespace {

std::unique_ptr<LatticeIndex> index_points(std::span<const std::uint64_t> points,
                                           unsigned coordinates) {
  const unsigned digit_bits = coordinates == 8 ? 2 : 3;
  const unsigned half_bits = coordinates / 2 * digit_bits;
  const auto level_of = [](std::uint64_t point, unsigned at) {
    return static_cast<std::uint8_t>(point >> (8 * at));
  };
  auto index = std::make_unique<LatticeIndex>();
  std::set<std::uint8_t> levels;
  for (const std::uint64_t point : points) levels.insert(level_of(point, 0));
  index->levels.assign(levels.begin(), levels.end());

  std::map<std::uint32_t, std::vector<std::uint8_t>> runs;
  index->numbers.resize(std::size_t{1} << (2 * half_bits));
  for (std::size_t number = 0; number < points.size(); ++number) {
    std::uint32_t key = 0;
    for (unsigned at = 0; at < coordinates; ++at) {
      const auto digit =
          std::ranges::find(index->levels, level_of(points[number], at)) - index->levels.begin();
      key |= static_cast<std::uint32_t>(digit) << (digit_bits * at);
    }
    index->numbers[key] = static_cast<std::uint16_t>(number);
    const auto lower = static_cast<std::uint8_t>(key & ((1U << half_bits) - 1));
    const auto place = std::ranges::find(index->lowers, lower) - index->lowers.begin();
    if (place == std::ssize(index->lowers)) index->lowers.push_back(lower);
    runs[key >> half_bits].push_back(static_cast<std::uint8_t>(place));
  }
  for (auto& [upper, members] : runs) {
    if (members.size() % 2 != 0) members.push_back(members.front());
    index->members.insert(index->members.end(), members.begin(), members.end());
    index->runs.push_back({upper, static_cast<std::uint32_t>(index->members.size())});
  }
  return index;
}

template <const auto& Points, unsigned Coordinates>
const LatticeIndex& index_once() {
  static constinit std::atomic<const LatticeIndex*> slot{nullptr};
  return made_once(slot, [] { return index_points(Points, Coordinates); });
}

}  // namespace

const LatticeIndex& lattice_index(BlockId id) {
  // clang-format off
  switch (id) {
    case BlockId::iq2_xxs: return index_once<iq2_xxs_lattice, 8>();
    case BlockId::iq2_xs: return index_once<iq2_xs_lattice, 8>();
    case BlockId::iq2_s: return index_once<iq2_s_lattice, 8>();
    case BlockId::iq3_xxs: return index_once<iq3_xxs_lattice, 4>();
    default: return index_once<iq3_s_lattice, 4>();
  }
  // clang-format on
}

}  // namespace tensorkeep
