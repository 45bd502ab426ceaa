// Takes the place of app/open.cpp where safetensors is the only format.
#include "tensorkeep/open.hpp"

#include <algorithm>

#include "app/joined_files.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {
namespace {

constexpr const char* only_format = "safetensors";
constexpr const char* state_key = "tensorkeep.state";

[[noreturn]] void refuse(std::string_view what) {
  fail(ErrorCode::unsupported,
       "{} is not in this build, which has only tensorkeep's core. Link tensorkeep::tensorkeep, "
       "with -DTENSORKEEP_FORMATS=ON",
       what);
}

void check_options(const OpenOptions& options) {
  if (!options.format.empty() && options.format != only_format)
    refuse("the format " + quote(options.format));
  if (options.dequantize) refuse("dequantizing");
  if (!options.adapters.empty()) refuse("merging adapters");
  if (!options.variant.empty()) refuse("choosing a variant other than by its file's name");
}

/// The one model of the folder, and never a guess among several.
std::string choose_in(const Listing& listing) {
  if (find_entry(listing, manifest_name) != nullptr) refuse("joining the pieces of ranks");
  for (const char* usual : {single_file_name, index_file_name}) {
    if (find_entry(listing, usual) != nullptr) return usual;
  }
  std::vector<std::string> names = names_of(listing);
  std::erase_if(names, [](const std::string& name) {
    if (name.starts_with('.') || name.find(".safetensors") == std::string::npos) return true;
    return !is_index_name(name) && (!name.ends_with(".safetensors") || shard_stem(name));
  });
  if (names.size() > 1) {
    fail(ErrorCode::invalid_argument,
         "the folder holds several models, such as {} and {}. Name one of them", quote(names[0]),
         quote(names[1]));
  }
  if (names.empty()) {
    fail(ErrorCode::not_found,
         "the folder has neither a whole safetensors file nor an index of shards, and this build "
         "reads no other format. Name a model's file or folder");
  }
  return names.front();
}

/// Empty if a save replaced the index meanwhile: the shards might then be of two models.
std::optional<Model> try_open(const Location& path, const OpenOptions& options) {
  const std::shared_ptr<const Source> file = source_at(path, options.read_ahead);
  if (path.leaf() == manifest_name) refuse("joining the pieces of ranks");
  if (!is_index_name(path.leaf()) && !looks_like_json(*file))
    return open_one(file, nullptr, options);
  try {
    const ShardIndex index = read_shard_index(*file);
    Model model =
        open_joined(index.shards(), *folder_at(path.parent(), options.read_ahead), options,
                    [&](const auto& shards) { return join_shards(index, shards); });
    if (is_still_at(*file, path)) return model;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled || is_still_at(*file, path)) throw;
  }
  return std::nullopt;
}

}  // namespace

std::vector<FormatDescription> describe_formats() {
  return {{only_format, "safetensors files, and sets of shards", {".safetensors"}}};
}

std::vector<std::string> format_names() { return {only_format}; }

Model open_one(const std::shared_ptr<const Source>& source,
               const std::shared_ptr<const Folder>& /*folder*/, const OpenOptions& options) {
  return with_file(source->name(), [&] {
    Model model{SafetensorsFile(source).verifying(options.verify).checkpoint(), only_format};
    model.files.push_back(
        {source->name(), source->size(), stores_checksums(model.checkpoint.metadata)});
    if (const auto& metadata = model.checkpoint.metadata;
        metadata && metadata->contains(state_key)) {
      model.checkpoint.skipped.push_back(
          {state_key,
           "this is a saved state, and this build does not read its structure, so a tensor that "
           "has several names is listed under only one"});
    }
    return model;
  });
}

Model open_model(const std::shared_ptr<const Source>& source, const OpenOptions& options) {
  with_file(source->name(), [&] { check_options(options); });
  return open_one(source, nullptr, options);
}

Model open_model(const std::filesystem::path& location, const OpenOptions& options) {
  const Location path = resolved(location);
  return with_file(path.text(), [&] {
    check_options(options);
    for (int attempt = 0; attempt < attempts_beside_a_save; ++attempt) {
      const Location file = is_folder(path) ? path / choose_in(folder_at(path)->list()) : path;
      if (auto model = with_file(file.text(), [&] { return try_open(file, options); }))
        return std::move(*model);
    }
    fail(ErrorCode::unavailable, "it keeps being replaced. Open it once the saves have finished");
  });
}

}  // namespace tensorkeep
