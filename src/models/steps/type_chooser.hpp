#pragma once

#include <string>
#include <vector>

#include "models/steps/dtype_rules.hpp"
#include "models/steps/old_block_types.hpp"
#include "models/steps/weighted_encoder.hpp"

namespace tensorkeep {

/// Gives each tensor of a GGUF model, and of its projector, its type. `dtype_for` comes first, then
/// `keep_float`, then the blocks that a translated weight has already, and then the file's type.
class TypeChooser {
 public:
  /// With no `file_type`, a GGUF input keeps its types, or gets its `old_types` again.
  TypeChooser(const FileType* file_type, bool is_from_gguf, const QuantizeOptions& options,
              OldBlockTypes& old_types);

  /// `mixed` is what the file's type gives the weight, or null if llama.cpp does not quantize it.
  /// `names` are its own and its input's.
  void place(Weight& weight, const BlockType* mixed, const std::vector<std::string>& names,
             WeightedEncoder& encoder);
  /// Throws if a glob of `keep_float` has matched nothing.
  void finish(Draft& draft) const;

 private:
  const BlockType& choose(const Weight& weight, const BlockType* mixed,
                          const std::vector<std::string>& names);
  const BlockType& own_type(const Weight& weight, bool is_kept_float) const;

  const FileType* file_type_;
  bool is_from_gguf_;
  OldBlockTypes& old_types_;
  KeptFloats kept_;
  DTypeRules rules_;
  /// The first translated weight that keeps its blocks against the file's type.
  std::optional<Note> kept_blocks_;
};

}  // namespace tensorkeep
