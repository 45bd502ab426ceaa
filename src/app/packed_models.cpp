#include "app/packed_models.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "app/exported_models.hpp"
#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/open_pipeline.hpp"
#include "app/weight_names.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/tar.hpp"
#include "models/config/model_config.hpp"
#include "models/config/words.hpp"
#include "models/plans/manifest.hpp"

namespace tensorkeep {
namespace {

/// How many members with names that say nothing are judged by their content.
constexpr std::size_t most_unnamed = 1000;

/// Such a file may name others as its parts.
bool may_lead_to_others(std::string_view name) {
  return is_index_name(name) || Words("onnx tflite pte weights.json").has_end_of(name);
}

/// NeMo puts 32 hexadecimal digits before the name of each file that its config refers to.
bool is_nemo_artifact(std::string_view name) {
  constexpr std::size_t digits = 32;
  return name.find_first_not_of("0123456789abcdef") == digits && name[digits] == '_';
}

/// scikit-learn has scalers too, which are part of a model.
bool is_of_training(std::string_view name) {
  return is_training_state(name) &&
         (!name.starts_with("scaler") || Words("pt pth bin").has_end_of(name));
}

class PackedModelFinder {
 public:
  PackedModelFinder(const FolderPtr& archive, const OpenOptions& options)
      : archive_(archive), options_(options) {}

  std::vector<PackedModel> run() {
    visit("");
    if (!options_.format.empty()) keep_wanted_format();
    for (std::vector<PackedModel>* found : {&named_, &training_state_}) {
      if (found->empty()) continue;
      std::ranges::stable_partition(
          *found, [](const PackedModel& each) { return may_lead_to_others(each.file); });
      return std::move(*found);
    }
    std::erase_if(unnamed_, [&](const PackedModel& each) { return !has_weights(format_of(each)); });
    return std::move(unnamed_);
  }

 private:
  void visit(const std::string& path) {
    InterruptionScope::poll();
    const FolderPtr folder = path.empty() ? archive_ : subfolder(archive_, path);
    const Listing listing = folder->list();
    // Orbax would take the folder that was packed for an item of a step, and add its name.
    const bool only_wraps = listing.size() == 1 && listing.front().is_folder;
    if (!only_wraps && is_one_model(*folder, listing)) {
      named_.push_back({path, ""});
      return;
    }
    const bool has_index = std::ranges::any_of(listing, [](const FolderEntry& entry) {
      return is_index_name(entry.name) && is_weights_name(entry.name);
    });
    const bool is_of_nemo = find_entry(listing, "model_weights.ckpt") != nullptr ||
                            find_entry(listing, "model_weights") != nullptr;
    for (const FolderEntry& entry : listing) {
      const std::string& name = entry.name;
      if (name.starts_with('.') || (is_of_nemo && is_nemo_artifact(name))) continue;
      if (entry.is_folder) {
        visit(path_in(path, name));
      } else if (is_weights_name(name) && shard_stem(name) && !is_index_name(name)) {
        add_shard({path, name}, has_index);
      } else if (is_named_as_model({path, name})) {
        (is_of_training(name) ? training_state_ : named_).push_back({path, name});
      } else if (!entry.is_special && entry.size > 0 && unnamed_.size() < most_unnamed) {
        unnamed_.push_back({path, name});
      }
    }
  }

  /// Whether some library would load the folder as a whole.
  bool is_one_model(const Folder& folder, const Listing& listing) const {
    const auto has = [&](std::string_view name) { return find_entry(listing, name) != nullptr; };
    if (has(manifest_name) || has(distributed_index_name) ||
        std::ranges::any_of(listing,
                            [](const auto& each) { return each.name.ends_with(".distcp"); }))
      return true;
    if (has(config_name) && std::ranges::any_of(main_weight_names(), has)) return true;
    if (!options_.variant.empty() && find_variant_in(folder, options_.variant)) return true;
    if (exported_model_in(folder, listing, options_.variant)) return true;
    if (!components_in(folder, listing).empty() || !placed_pieces_in(listing).empty()) return true;
    const Format* format = format_of_folder(folder, listing, options_.format);
    return format != nullptr && (format->name != "text" || options_.format == "text");
  }

  /// The first part of a split GGUF leads to the others, and an index to any other shard.
  void add_shard(const PackedModel& shard, bool has_index) {
    if (shard.file.ends_with(".gguf")) {
      if (shard.file.find("-00001-of-") != std::string::npos) named_.push_back(shard);
    } else if (!has_index) {
      fail(ErrorCode::not_found,
           "the archive has shards, such as {}, but no index. Pack it again with the index",
           quote(shard.path()));
    }
  }

  /// Much else has these few endings. Any other file that is named as weights must open.
  bool is_named_as_model(const PackedModel& model) const {
    const std::string& name = model.file;
    if (!is_weights_name(name) && !is_foreign_weights_name(name)) return false;
    if (!Words("bin index pb").has_end_of(name) || name.find("model") != std::string::npos)
      return true;
    const SourcePtr file = archive_->open(model.path());
    // A file of torch's that is cut off throws here, as it should.
    return has_weights(find_format(file, "").name) && has_weights(format_of(model));
  }

  static bool has_weights(std::string_view format) {
    return !format.empty() && format != "archive" && format != "text";
  }

  /// Empty if no format knows it.
  std::string_view format_of(const PackedModel& model) const {
    try {
      const SourcePtr file = archive_->open(model.path());
      const Format& format = find_format(file, "");
      // A file that no format knows is given to the one that explains it best.
      const Probe probe{file, peek(*file, 0, tar_block_bytes), lower_case(model.file)};
      return format.probe(probe) ? format.name : "";
    } catch (const Error& error) {
      // An encrypted member may be the model, and one that a probe stumbles over is none.
      if (!is_fault_of_content(error) || error.code() == ErrorCode::unsupported) throw;
      return {};
    }
  }

  void keep_wanted_format() {
    const auto is_other = [&](const PackedModel& each) {
      return !each.file.empty() && !is_index_name(each.file) && format_of(each) != options_.format;
    };
    if (!std::ranges::all_of(named_, is_other)) std::erase_if(named_, is_other);
  }

  const FolderPtr& archive_;
  const OpenOptions& options_;
  std::vector<PackedModel> named_;
  std::vector<PackedModel> training_state_;
  std::vector<PackedModel> unnamed_;
};

/// With a dot, `--root` could not tell "policy" from "policy.optimizer".
std::string without_dots(std::string name) {
  std::ranges::replace(name, '.', '_');
  return as_utf8(name);
}

std::string parent_in_archive(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

}  // namespace

std::string PackedModel::path() const { return file.empty() ? folder : path_in(folder, file); }

std::vector<PackedModel> find_packed_models(const FolderPtr& archive, const OpenOptions& options) {
  return PackedModelFinder(archive, options).run();
}

std::string common_folder(const std::vector<PackedModel>& models) {
  std::string common = parent_in_archive(models.front().path());
  for (const PackedModel& model : models) {
    while (!lies_in(model.path(), common)) common = parent_in_archive(common);
  }
  return common;
}

std::vector<std::string> packed_model_names(const std::vector<PackedModel>& models) {
  const std::size_t start = path_in(common_folder(models), "").size();
  std::vector<std::string> names;
  std::map<std::string, std::size_t> uses;
  for (const PackedModel& model : models) {
    std::string stem = model.file;
    if (is_index_name(stem)) stem = stem.substr(0, stem.find(".index."));
    stem = stem.substr(0, stem.rfind('.'));
    names.push_back(without_dots(PackedModel{model.folder, stem}.path().substr(start)));
    ++uses[names.back()];
  }
  std::set<std::string> taken;
  for (std::size_t index = 0; index < names.size(); ++index) {
    std::string& name = names[index];
    if (uses[name] > 1) name = without_dots(models[index].path().substr(start));
    if (!taken.insert(name).second) name += fmt::format("#{}", index + 1);
  }
  return names;
}

}  // namespace tensorkeep
