#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "models/weights/weight.hpp"
#include "tensorkeep/location.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

namespace gguf {
struct Header;
}
namespace layout {
struct StoredRoles;
}
struct Merging;

/// Where one tensor of a model came from, and what counts the values that steps change in it.
struct Origin {
  /// Its present name, by which a program's own changes to the checkpoint are noticed.
  std::string name;
  std::string input_name;
  std::vector<std::shared_ptr<CastLosses>> losses;
  std::shared_ptr<LossTally> tally;
};

/// What a model was opened from.
struct Input {
  /// What messages call it.
  std::string name;
  std::string format;
  /// Empty for a `Source`.
  Location location;
  /// The folder that it is or lies in, and the same before any step.
  Location folder;
  std::shared_ptr<const Folder> files;
  /// How the file of weights, or its index, is named: "model" for "model.fp16.safetensors". Empty
  /// if no library looks for that name.
  std::string stem;
  /// It was named by its folder or its index, so all the files there are its own.
  bool is_folder = false;
  bool is_variant = false;
  /// It is a folder that was seen to have a config.
  bool has_config = false;
  /// It is a folder with a list of subfolders, which may have weights that are not among its own.
  bool may_have_modules = false;
  /// The components that its pipeline lists, and whose files are missing.
  std::vector<std::string> missing_components;
  /// It is a folder of pieces with a pipeline's index.
  bool may_be_split_pipeline = false;
  /// Its tensors may need the settings of a config to be decoded.
  bool has_codes = false;
  /// It has checksums, and was opened without verifying them.
  bool is_unverified = false;
  /// Opens the first file of a GGUF model.
  std::function<std::shared_ptr<const Source>()> open_gguf;
  /// Null for a format that gives none, and once the tensors have PyTorch's layout.
  std::shared_ptr<const layout::StoredRoles> roles;
  /// `folder` then leads through the archive's file, and only `files` has what is there.
  bool is_in_archive = false;
  /// For an archive of several models that are no components: the one that a root leads into, by
  /// itself and with its own files, and the rest of that root.
  std::function<std::optional<std::pair<Model, std::string>>(const std::string& root)> model_at;
};

/// A tensor that a cast made, and what it was before any cast.
struct UndoableCast {
  Tensor after;
  Tensor before;
};

struct History {
  Input input;
  /// For each tensor; null before the first step.
  std::shared_ptr<const std::vector<Origin>> origins;
  std::vector<Note> left_alone;
  std::vector<Note> changed;
  std::uint64_t deselected = 0;
  /// The dtype of the last cast of the whole model, for the modules in its subfolders.
  std::optional<DType> dtype;
  /// The config is that of a `quantize` step.
  bool is_quantized = false;
  /// For the weights of a GGUF model that an adapter has made floats: the blocks that they had.
  std::map<std::string, std::string> block_types;
  /// The weights that adapters have changed, as they were before the first of them.
  std::map<std::string, Tensor> before_adapters;
  /// The files of those adapters, which no output may replace.
  std::vector<ModelFile> adapter_files;
  /// The keys that `to_gguf` made, with no tensors.
  std::shared_ptr<const gguf::Header> gguf;
  /// The tensors that a GGUF model's keys were written for.
  std::shared_ptr<const TensorMap> gguf_tensors;
  /// For a GGUF model, by the address of `after`'s type, which all copies of a handle share. Which
  /// casts a file may keep is known only when it is saved, as safetensors or as GGUF.
  std::map<const TensorType*, UndoableCast> casts;
  /// What `to_gguf` made of a vision tower, which llama.cpp keeps in a file of its own.
  std::shared_ptr<const Model> projector;
  /// Null unless it comes from `merge_models`.
  std::shared_ptr<const Merging> merging;
};

/// An empty one for a model that a program made by itself.
const History& history_of(const Model& model);
/// Gives the model a history of its own, to change.
History& change_history(Model& model);
/// The origin of the tensor at `position`.
Origin origin_of(const Model& model, std::size_t position);
/// For a model that has taken values from `other`.
void add_unsafe_imports(const Model& other, Model& model);
/// Two steps may have said the same.
void remove_repeats(std::vector<Note>& notes);

}  // namespace tensorkeep
