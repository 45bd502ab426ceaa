#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "core/safetensors/shard_names.hpp"
#include "tensorkeep/checkpoint.hpp"

// A folder of tensors in pieces, as `split` and distributed saves write it. See docs/ranks.md.
namespace tensorkeep {

/// Each file's metadata has its manifest's `id` under this key.
inline constexpr const char* set_id_key = "tensorkeep.pieces.id";

struct Manifest {
  struct StoredPiece {
    std::size_t file = 0;
    /// The tensor of that file, and the box of it, that goes to `start`.
    std::string name;
    Box box;
    Shape start;
    /// If not empty, the shape that that tensor is taken to have.
    Shape view;
  };
  struct Entry {
    std::string name;
    TensorType type;
    std::vector<StoredPiece> pieces;
    /// If not empty, the shape that the pieces make up, with the same elements.
    Shape view;
  };
  /// Something that is not a tensor, saved as a state in the bytes of one.
  struct Value {
    std::string name;
    std::size_t file = 0;
    std::string stored_name;
  };

  std::string id;
  std::vector<std::string> files;
  std::optional<Metadata> metadata;
  std::vector<Entry> tensors;
  std::vector<Value> values;
  /// A JSON object with each name's keys in the nested state. Only torch's planners use it.
  std::optional<std::string> paths;
};

Manifest read_manifest(const Source& source);
/// The names of the tensors must differ, as must those of the values.
std::string manifest_json(const Manifest& manifest);

/// `files` follows the manifest's.
Checkpoint join_pieces(const Manifest& manifest, const std::vector<Checkpoint>& files);

/// Joins the files of torch's `HuggingFaceStorageWriter`, whose metadata places their tensors.
Checkpoint join_placed_pieces(const std::vector<Checkpoint>& files);

}  // namespace tensorkeep
