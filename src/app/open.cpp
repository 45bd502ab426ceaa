#include "tensorkeep/open.hpp"

#include <algorithm>
#include <utility>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/open_sets.hpp"
#include "core/base/arithmetic.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"
#include "models/plans/manifest.hpp"
#include "models/schemes/recognise.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

constexpr int attempts_beside_a_save = 5;

using OpenSet = Model (*)(const SourcePtr& index, const FolderPtr& folder,
                          const OpenOptions& options);

/// Null for a file that holds its tensors itself. A damaged index is best explained as an index.
OpenSet set_opener(const std::string& name, const Source& file) {
  if (name == manifest_name) return open_pieces;
  if (name == distributed_index_name) return open_distributed;
  if (name.ends_with(".weights.json") || is_bare_data_name(name)) return nullptr;
  return is_index_name(name) || looks_like_json(file) ? open_shards : nullptr;
}

/// Empty if a save replaced the index meanwhile: the files might then be of two models.
std::optional<Model> open_with_others(const SourcePtr& file, const Location& path,
                                      const OpenOptions& options) {
  const FolderPtr folder = folder_at(path.parent(), options.read_ahead);
  const OpenSet open_set = set_opener(path.leaf(), *file);
  if (open_set == nullptr) return open_one(file, folder, options);
  return with_file(path.text(), [&]() -> std::optional<Model> {
    try {
      Model model = open_set(file, folder, options);
      if (is_still_at(*file, path)) return model;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled || is_still_at(*file, path)) throw;
    }
    return std::nullopt;
  });
}

Model open_stored(const Location& path, const OpenOptions& options);

/// Empty if a save changed the folder meanwhile.
std::optional<Model> open_in_folder(const Location& path, const OpenOptions& options) {
  const FolderPtr folder = folder_at(path, options.read_ahead);
  const Listing listing = folder->list();
  if (const Format* format = format_of_folder(*folder, listing, options.format))
    return open_folder(*format, folder, listing, options);
  if (const auto pieces = placed_pieces_in(listing); !pieces.empty())
    return open_placed_pieces(pieces, *folder, options);
  const FolderEntry& chosen = *find_entry(listing, find_model_in(listing));
  if (chosen.is_folder) return open_stored(path / chosen.name / "", options);
  SourcePtr file;
  try {
    file = folder->open(chosen.name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found || chosen.is_special) throw;
    return std::nullopt;
  }
  return open_with_others(file, path / chosen.name, options);
}

std::optional<Model> open_named(const Location& path, const OpenOptions& options) {
  SourcePtr file;
  try {
    file = source_at(path, options.read_ahead);
  } catch (const Error& error) {
    // TensorFlow names a checkpoint by the start of its files' names.
    const std::string index = path.leaf() + ".index";
    if (error.code() != ErrorCode::not_found || path.empty()) throw;
    const FolderPtr folder = folder_at(path.parent(), options.read_ahead);
    file = folder->open_if_there(index);
    if (!file) throw;
    return open_one(file, folder, options);
  }
  return open_with_others(file, path, options);
}

Model open_stored(const Location& path, const OpenOptions& options) {
  return with_file(path.text(), [&] {
    for (int attempt = 0; attempt < attempts_beside_a_save; ++attempt) {
      if (auto model = is_folder(path) ? open_in_folder(path, options) : open_named(path, options))
        return std::move(*model);
    }
    fail(ErrorCode::unavailable, "it keeps being replaced. Open it once the saves have finished");
  });
}

Model with_schemes(Model model, const Folder* folder, const std::string& name,
                   const OpenOptions& options) {
  Checkpoint& checkpoint = model.checkpoint;
  // The other formats say by themselves what is quantized.
  if (model.format == "safetensors" || model.format == "torch")
    recognise_quantized(checkpoint, folder);
  if (checkpoint.quantization_fault) checkpoint.quantization_fault->in_file(name);
  if (options.dequantize) checkpoint = with_file(name, [&] { return dequantize(checkpoint); });
  return model;
}

}  // namespace

Model open_model(const std::shared_ptr<const Source>& source, const OpenOptions& options) {
  return with_schemes(open_one(source, nullptr, options), nullptr, source->name(), options);
}

Model open_model(const std::filesystem::path& location, const OpenOptions& options) {
  return open_model_at(location, options);
}

Model open_model_at(const Location& location, const OpenOptions& options) {
  const Location path = resolved(location);
  Model model = open_stored(path, options);
  return with_schemes(std::move(model), folder_around(path).get(), path.text(), options);
}

}  // namespace tensorkeep
