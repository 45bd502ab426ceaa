#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "models/derive/history.hpp"
#include "models/derive/map_weights.hpp"
#include "transforms/blocks/block_types.hpp"

// An adapter turns the blocks of a GGUF base into floats. They are encoded again only if the model
// is written as GGUF with no type of its own, so any other output rounds them once.
namespace tensorkeep {

/// Records in the history of `merged` the type of each weight of `base` that has lost its blocks.
void remember_block_types(const Model& base, Model& merged);

/// Gives those weights their types again.
class OldBlockTypes {
 public:
  OldBlockTypes(const History& history, bool has_importance)
      : types_(history.block_types), has_importance_(has_importance) {}

  /// Null for any other weight. `names` are its own and its input's.
  const BlockType* find(const Weight& weight, const std::vector<std::string>& names);
  /// Whether some weights were found, and each has its old type.
  bool has_restored_all() const { return restored_ > 0 && widened_.empty(); }
  void report(Draft& draft) const;

 private:
  const std::map<std::string, std::string>& types_;
  bool has_importance_;
  std::uint64_t restored_ = 0;
  /// Those of the restored weights that have fewer than 8 bits.
  std::vector<std::string> coarse_;
  /// For each type that cannot be written, the weights that had it.
  std::map<std::string, std::vector<std::string>> widened_;
};

}  // namespace tensorkeep
