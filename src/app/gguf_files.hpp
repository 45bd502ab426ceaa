#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/safetensors/file_plan.hpp"
#include "formats/containers/gguf.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Lays out a model from `to_gguf` as one file, or as the parts that `llama-gguf-split` would make.
class GgufFiles {
 public:
  /// A part is larger than `max_bytes` only if it has one tensor.
  GgufFiles(const Model& model, gguf::Header keys, std::optional<std::uint64_t> max_bytes);

  std::size_t count() const { return starts_.size(); }
  /// It must not outlive this object.
  FilePlan plan(std::size_t part) const;

 private:
  struct Stored {
    gguf::TensorEntry entry;
    Tensor bytes;
    std::string input_name;
  };

  gguf::Header keys_of_part(std::size_t part) const;
  void cut(std::uint64_t max_bytes);

  gguf::Header keys_;
  std::vector<Stored> tensors_;
  /// The first tensor of each part.
  std::vector<std::size_t> starts_{0};
};

}  // namespace tensorkeep
