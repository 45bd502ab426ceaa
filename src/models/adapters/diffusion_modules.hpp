#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "models/adapters/landing.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep::adapters::diffusion {

struct StoredWeight {
  /// Their full names in the base.
  std::string weight;
  std::string bias;
  std::uint64_t outputs = 0;
  std::uint64_t inputs = 0;
  bool has_inputs_first = false;
};

/// Consecutive outputs of one weight.
struct Outputs {
  std::shared_ptr<const StoredWeight> of;
  Range range;

  bool is_whole() const { return range.size == of->outputs; }
  bool operator==(const Outputs&) const = default;
};

/// Where a module's outputs lie, in their order. Never empty.
using Place = std::vector<Outputs>;

std::uint64_t outputs_in(const Place& place);
std::vector<Landing> landings_of(const Place& place);

/// As kohya spells a name: with an underscore for each dot.
std::string flattened(std::string_view name);

/// The modules of one network, under the base's names and under those of other layouts.
///
/// Each `relate` states a fact about two layouts. It adds the names of the one that is missing, so
/// one statement serves both directions, and it does nothing if the network has both or neither.
class Modules {
 public:
  /// `name` is a tensor of the base, whose first `prefix` characters name the network.
  void add_stored(const std::string& name, std::size_t prefix, const Shape& shape);

  void relate(const std::string& one, const std::string& other);
  /// Does so for all modules whose names go on in the same way after these beginnings.
  void relate_below(const std::string& one, const std::string& other);
  /// The outputs of `whole` are those of its `parts`, all of which but the last are square.
  void relate_fused(const std::string& whole, std::span<const std::string> parts);
  /// The two halves of the outputs change places.
  void relate_swapped(const std::string& one, const std::string& other);

  /// Null if there is none.
  const Place* find(std::string_view name) const;
  /// Those whose names flatten to `name`.
  std::vector<const Place*> find_flattened(std::string_view name) const;
  /// The names that start with `start`, without it.
  std::vector<std::string> names_below(std::string_view start) const;
  bool has_below(std::string_view start) const;

  Modules() = default;
  Modules(Modules&&) = default;
  Modules& operator=(Modules&&) = default;

 private:
  void add(std::string name, Place place);

  std::map<std::string, Place, std::less<>> places_;
  /// Points into `places_`.
  std::multimap<std::string, const Place*, std::less<>> flattened_;
};

}  // namespace tensorkeep::adapters::diffusion
