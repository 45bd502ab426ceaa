#include "tensorkeep/open.hpp"

#include "app/exported_models.hpp"
#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/open_adapters.hpp"
#include "app/open_archive.hpp"
#include "app/open_pipeline.hpp"
#include "app/open_sets.hpp"
#include "app/rank_checkpoints.hpp"
#include "app/variant_config.hpp"
#include "app/weight_names.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/history.hpp"
#include "models/derive/keep_configs.hpp"
#include "models/plans/manifest.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/recognise.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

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
                                      const FolderPtr& packed, const OpenOptions& options) {
  const FolderPtr folder = packed ? packed : folder_at(path.parent(), options.read_ahead);
  const OpenSet open_set = set_opener(path.leaf(), *file);
  const auto named = [&](Model model) {
    Input& input = change_history(model).input;
    if (input.is_in_archive) return model;
    input.stem = stem_of(path.leaf());
    // So that the keys are its own even once the file is replaced.
    if (model.format == "gguf" && !input.open_gguf && (packed || path.is_local()) &&
        model.files.front().name == file->name())
      input.open_gguf = [file] { return file; };
    return model;
  };
  if (open_set == nullptr && !packed && is_wrapped(file, options.format))
    return named(open_wrapped(file, path, folder, options));
  if (open_set == nullptr) return named(open_one(file, folder, options));
  return with_file(path.text(), [&]() -> std::optional<Model> {
    try {
      Model model = open_set(file, folder, options);
      if (packed || is_still_at(*file, path)) return named(std::move(model));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled || packed || is_still_at(*file, path)) throw;
    }
    return std::nullopt;
  });
}

/// Its library would apply an adapter that lies beside a model.
void report_adapters(const Listing& listing, Model& model) {
  if (is_adapter_stem(history_of(model).input.stem)) return;
  for (const FolderEntry& entry : listing) {
    if (!is_weights_name(entry.name) || !is_adapter_stem(stem_of(entry.name))) continue;
    constexpr const char* reason =
        "this adapter is not applied to the model beside it. Name its file to take it by itself";
    model.checkpoint.skipped.push_back({entry.name, reason});
    change_history(model).left_alone.push_back({entry.name, reason});
  }
}

Model open_stored(const Place& place, const OpenOptions& options, bool may_be_pipeline);

/// Empty if a save changed the folder meanwhile.
std::optional<Model> open_chosen(const Place& place, const FolderPtr& folder,
                                 const Listing& listing, const OpenOptions& options) {
  if (const auto exported = exported_model_in(*folder, listing, options.variant)) {
    const Place inner = place.inner(onnx_subfolder);
    return open_with_others(inner.folder(options.read_ahead)->open(*exported),
                            inner.path / *exported, inner.packed, options);
  }
  std::optional<std::string> variant;
  if (!options.variant.empty()) {
    variant = find_variant_in(*folder, options.variant);
    if (!variant) {
      throw make_error(
          ErrorCode::not_found,
          "the folder has no weights of the variant {}. Leave that out for the main weights",
          quote(options.variant))
          .known_as(no_such_variant);
    }
  } else if (const Format* format = format_of_folder(*folder, listing, options.format)) {
    return open_folder(*format, folder, listing, options);
  } else if (const auto pieces = placed_pieces_in(listing); !pieces.empty()) {
    return open_placed_pieces(pieces, *folder, options);
  }
  const std::string name = variant ? *variant : find_model_or_archive_in(listing);
  const FolderEntry* listed = find_entry(listing, name);
  if (listed != nullptr && listed->is_folder) return open_stored(place.inner(name), options, false);
  SourcePtr file;
  try {
    file = folder->open(name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found || place.packed ||
        (listed != nullptr && listed->is_special))
      throw;
    return std::nullopt;
  }
  return open_with_others(file, place.path / name, place.packed, options);
}

std::optional<Model> open_in_folder(const Place& place, const OpenOptions& options,
                                    bool may_be_pipeline) {
  const FolderPtr folder = place.folder(options.read_ahead);
  const Listing listing = folder->list();
  const auto components =
      may_be_pipeline ? components_in(*folder, listing) : std::vector<std::string>();
  std::optional<Model> model = components.empty()
                                   ? open_chosen(place, folder, listing, options)
                                   : open_pipeline(place, *folder, components, options);
  if (!model) return model;
  if (history_of(*model).input.is_in_archive) {
    if (listing.size() > 1) {
      model->checkpoint.skipped.push_back(
          {files_beside_archive, "the model's files are those in its archive"});
    }
    return model;
  }
  report_adapters(listing, *model);
  if (components.empty() && options.format.empty() && options.variant.empty())
    report_other_choice(*folder, listing, place.path.is_local(), *model);
  Input& input = change_history(*model).input;
  input.has_config = find_entry(listing, config_name) != nullptr || !components.empty();
  input.may_have_modules = lists_subfolders(listing);
  input.may_be_split_pipeline = find_entry(listing, manifest_name) != nullptr &&
                                find_entry(listing, pipeline_index_name) != nullptr;
  return model;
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
  std::optional<Model> model = open_with_others(file, path, nullptr, options);
  if (model && path.is_local() && !history_of(*model).input.is_in_archive) {
    const auto is_replaced = [path, weights = std::weak_ptr(file)] {
      const SourcePtr held = weights.lock();
      return held && !is_still_at(*held, path);
    };
    model->folder = with_configs_kept(folder_at(path.parent()), is_replaced);
  }
  return model;
}

Model open_stored(const Place& place, const OpenOptions& options, bool may_be_pipeline) {
  const Location& path = place.path;
  return with_file(path.text(), [&] {
    for (int attempt = 0; attempt < attempts_beside_a_save; ++attempt) {
      auto model = place.packed || is_folder(path) ? open_in_folder(place, options, may_be_pipeline)
                                                   : open_named(path, options);
      if (model) return std::move(*model);
    }
    fail(ErrorCode::unavailable, "it keeps being replaced. Open it once the saves have finished");
  });
}

/// A file is the variant that it is named as, and no other.
void check_variant(const std::string& file, const OpenOptions& options) {
  if (options.variant.empty() || file.find("." + options.variant + ".") != std::string::npos)
    return;
  throw make_error(ErrorCode::not_found,
                   "the variant {} is chosen among the files of a folder. Name the folder",
                   quote(options.variant))
      .known_as(no_such_variant)
      .in_file(file);
}

bool has_marks(const Checkpoint& checkpoint) {
  return (checkpoint.metadata && checkpoint.metadata->contains(quant::layers_mark)) ||
         std::ranges::any_of(checkpoint.tensors, quant::is_mark, &NamedTensor::name);
}

Model with_schemes(Model model, const std::string& name, const OpenOptions& options) {
  Checkpoint& checkpoint = model.checkpoint;
  // The other formats say by themselves what is quantized, and components have been asked.
  const bool needs_schemes =
      (model.format == "safetensors" || model.format == "torch" || joins_ranks(model.format)) &&
      model.components.empty();
  if (needs_schemes &&
      !(history_of(model).input.may_be_split_pipeline && restore_components(model)))
    recognise_quantized(checkpoint, model.folder.get());
  if (checkpoint.quantization_fault) checkpoint.quantization_fault->in_file(name);

  Input& input = change_history(model).input;
  input.name = without_secrets(name);
  input.format = model.format;
  input.files = model.folder;
  input.is_unverified = options.verify == Verify::never &&
                        std::ranges::any_of(model.files, &ModelFile::has_checksums);
  input.has_codes = needs_schemes &&
                    (checkpoint.quantization_fault || !checkpoint.quantized.empty()) &&
                    !has_marks(checkpoint);
  fit_config_to_variant(model);
  if (options.dequantize) return dequantize(model);
  return model;
}

/// Its schemes have been recognised, each model's by its own config.
Model from_archive(Model model, const Location& path, const std::string& name,
                   const OpenOptions& options) {
  Input& input = change_history(model).input;
  input.name = without_secrets(name);
  input.location = path;
  if (options.dequantize) return dequantize(model);
  return model;
}

Model open_resolved(const Place& place, const OpenOptions& options, bool may_be_pipeline) {
  const Location& path = place.path;
  const bool names_folder = place.packed || is_folder(path);
  Model model = open_stored(place, options, may_be_pipeline);
  if (history_of(model).input.is_in_archive)
    return from_archive(std::move(model), path, path.text(), options);
  if (!names_folder) check_variant(path.without_secrets(), options);
  Input& input = change_history(model).input;
  input.location = path;
  input.folder = names_folder ? path : path.parent();
  input.is_folder = names_folder || is_index_name(path.leaf());
  input.is_variant = !options.variant.empty();
  if (place.packed) model.folder = with_configs_kept(place.packed);
  if (names_folder && !place.packed) take_config_subfolder(path, model, input);
  if (!model.folder) model.folder = with_configs_kept(folder_at(input.folder));
  if (model.format == "gguf" && model.components.empty() && !input.open_gguf) {
    // A URL may need its query.
    const std::string first = Location(model.files.front().name).leaf();
    input.open_gguf = [file = first == path.leaf() ? path : input.folder / first] {
      return source_at(file);
    };
  }
  return with_schemes(std::move(model), path.text(), options);
}

}  // namespace

Model open_model(const std::shared_ptr<const Source>& source, const OpenOptions& options) {
  Model model = is_wrapped(source, options.format) ? open_wrapped(source, {}, nullptr, options)
                                                   : open_one(source, nullptr, options);
  if (history_of(model).input.is_in_archive)
    return with_adapters(from_archive(std::move(model), {}, source->name(), options), options);
  check_variant(source->name(), options);
  if (model.format == "gguf" && !history_of(model).input.open_gguf)
    change_history(model).input.open_gguf = [source] { return source; };
  return with_adapters(with_schemes(std::move(model), source->name(), options), options);
}

Model open_model(const std::filesystem::path& location, const OpenOptions& options) {
  return open_model_at(location, options);
}

Model open_model_at(const Location& location, const OpenOptions& options) {
  const Location place = resolved(location);
  std::string remark = remark_on_resolving(location, place);
  Model model = open_resolved({place}, options, true);
  if (!remark.empty())
    change_history(model).left_alone.push_back({place.without_secrets(), std::move(remark)});
  // One file opens with no further read, and keeps its config at its first step.
  if (history_of(model).input.is_folder) keep_configs(model);
  return with_adapters(std::move(model), options);
}

Model open_packed(const Place& folder, const SourcePtr& file, const OpenOptions& options) {
  if (!file) return open_resolved(folder, options, true);
  const std::string name = file->name();
  check_variant(name, options);
  const Location path = folder.path / name.substr(name.rfind('/') + 1);
  Model model = open_with_others(file, path, folder.packed, options).value();
  model.folder = with_configs_kept(folder.packed);
  change_history(model).input.folder = folder.path;
  return with_schemes(std::move(model), name, options);
}

Model open_component(const Place& folder, const OpenOptions& options) {
  return open_resolved(folder, options, false);
}

}  // namespace tensorkeep
