#include "tensorkeep/open.hpp"

#include <algorithm>
#include <utility>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/open_sets.hpp"
#include "base/arithmetic.hpp"
#include "io/file_source.hpp"
#include "partition/manifest.hpp"
#include "quant/recognise.hpp"
#include "safetensors/shard_index.hpp"
#include "safetensors/shard_names.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

constexpr int attempts_beside_a_save = 5;

using OpenSet = Model (*)(const SourcePtr& index, const FolderPtr& folder,
                          const OpenOptions& options);

/// Null for a file that holds its tensors itself. A damaged index is best explained as an index.
OpenSet set_opener(const fs::path& path, const Source& file) {
  const std::string name = path.filename();
  if (name == manifest_name) return open_pieces;
  if (name == distributed_index_name) return open_distributed;
  if (name.ends_with(".weights.json") || is_bare_data_name(name)) return nullptr;
  return is_index_name(name) || looks_like_json(file) ? open_shards : nullptr;
}

/// Empty if a save replaced the index meanwhile: the files might then be of two models.
std::optional<Model> open_indexed(OpenSet open_set, const std::shared_ptr<FileSource>& index,
                                  const fs::path& path, const OpenOptions& options) {
  try {
    Model model = open_set(index, local_folder(path.parent_path(), options.read_ahead), options);
    if (index->is_still_at(path)) return model;
  } catch (const Error&) {
    if (index->is_still_at(path)) throw;
  }
  return std::nullopt;
}

/// Null if a save into the folder removed the file after the folder was listed.
std::shared_ptr<FileSource> open_listed(const fs::path& file, bool read_ahead) {
  try {
    return std::make_shared<FileSource>(file, read_ahead);
  } catch (const Error& error) {
    std::error_code ignored;
    if (error.code() != ErrorCode::not_found || fs::is_symlink(file, ignored)) throw;
    return nullptr;
  }
}

/// Empty unless the folder as a whole is a model.
std::optional<Model> open_as_folder(const fs::path& path, const OpenOptions& options) {
  const auto folder = local_folder(path, options.read_ahead);
  const Listing listing = folder->list();
  const Format* format = format_of_folder(*folder, listing, options.format);
  if (format == nullptr) return std::nullopt;
  return open_folder(*format, folder, listing, options);
}

Model open_stored(const fs::path& path, const OpenOptions& options) {
  check_path(path);
  std::error_code ignored;
  // TensorFlow names a checkpoint by the start of its files' names.
  if (const fs::path index = path.native() + ".index";
      !fs::exists(path, ignored) && fs::is_regular_file(index, ignored))
    return open_stored(index, options);
  if (fs::is_directory(path, ignored)) {
    if (auto model = with_file(path.native(), [&] { return open_as_folder(path, options); }))
      return std::move(*model);
  }
  for (int attempt = 0; attempt < attempts_beside_a_save; ++attempt) {
    const bool is_folder = fs::is_directory(path, ignored);
    if (const auto names = is_folder ? placed_pieces_in(path) : std::vector<std::string>();
        !names.empty()) {
      return with_file(path.native(), [&] {
        return open_placed_pieces(names, *local_folder(path, options.read_ahead), options);
      });
    }
    const fs::path chosen = is_folder ? find_model_in(path) : path;
    if (is_folder && chosen.extension() == ".mlpackage") return open_stored(chosen, options);
    const auto file = is_folder ? open_listed(chosen, options.read_ahead)
                                : std::make_shared<FileSource>(path, options.read_ahead);
    if (!file) continue;
    const OpenSet open_set = set_opener(chosen, *file);
    if (open_set == nullptr)
      return open_one(file, local_folder(chosen.parent_path(), options.read_ahead), options);
    if (auto model = with_file(chosen.native(),
                               [&] { return open_indexed(open_set, file, chosen, options); })) {
      return std::move(*model);
    }
  }
  throw Error(ErrorCode::unavailable,
              "it keeps being replaced. Open it once the saves have finished")
      .in_file(path.native());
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

Model open_model(const fs::path& path, const OpenOptions& options) {
  Model model = open_stored(path, options);
  return with_schemes(std::move(model), folder_around(path).get(), path.native(), options);
}

}  // namespace tensorkeep
