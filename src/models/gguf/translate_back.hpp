#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/containers/gguf.hpp"
#include "models/config/editable_json.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// A GGUF model as Transformers wants it.
struct TransformersModel {
  Checkpoint checkpoint;
  /// For each tensor. Empty for one that is made from none.
  std::vector<std::string> input_names;
  /// The texts of the config and the tokenizer's files, by their names.
  std::map<std::string, std::string> files;
};

/// Only the config, from which the file's layout follows. It is not checked against the file, and
/// may have keys that start with "_gguf_".
EditableJson config_from_gguf(const gguf::Header& header, const TensorMap& tensors);

/// Throws unless Transformers would compute the same model.
TransformersModel translate_from_gguf(const gguf::Header& header, const TensorMap& tensors);

}  // namespace tensorkeep
