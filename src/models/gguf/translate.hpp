#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/io/folder.hpp"
#include "formats/containers/gguf.hpp"
#include "models/gguf/repack.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// A model as llama.cpp wants it, before its tensors have their types.
struct GgufModel {
  /// With no tensors.
  gguf::Header header;
  Checkpoint checkpoint;
  /// For each tensor.
  std::vector<std::string> input_names;
  /// The vision tower, which llama.cpp keeps in a file of its own; null if there is none.
  std::shared_ptr<GgufModel> projector = {};
  /// The bytes of the tensors that are MXFP4 already, by their names.
  std::map<std::string, Tensor> mxfp4_blocks = {};
};

/// From float tensors under Transformers' names, and the config and tokenizer in `folder`. Throws
/// unless llama.cpp would compute the same model.
GgufModel translate_to_gguf(const Checkpoint& model, const Folder& folder,
                            const std::map<std::string, Mxfp4Experts>& mxfp4);

}  // namespace tensorkeep
