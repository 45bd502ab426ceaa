#include "app/model_folder.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <vector>

#include "app/formats.hpp"
#include "app/rank_checkpoints.hpp"
#include "app/weight_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/containers/compressed.hpp"
#include "models/config/model_config.hpp"
#include "models/config/words.hpp"
#include "models/plans/manifest.hpp"

namespace tensorkeep {
namespace {

bool is_safetensors(std::string_view name) {
  return name.find(".safetensors") != std::string_view::npos;
}

/// Most archives beside a model hold something else.
bool is_surely_a_model(std::string_view name) {
  const std::string inner = inflated_name(name);
  return is_wrapped_name(name) &&
         (inner == "model.tar" || !Words("tar zip").has_end_of(lower_case(inner)));
}

std::string choose(const std::vector<std::string>& names, bool takes_archives = false) {
  for (const std::string& standard : main_weight_names()) {
    if (!std::ranges::binary_search(names, standard)) continue;
    if (!std::ranges::binary_search(names, manifest_name)) return standard;
    fail(ErrorCode::invalid_argument, "the folder holds several models: {}. Name one of them",
         listed_names({standard, manifest_name}));
  }
  if (std::ranges::binary_search(names, manifest_name)) {
    if (!std::ranges::binary_search(names, distributed_index_name)) return manifest_name;
    fail(ErrorCode::invalid_argument, "the folder holds several models: {}. Name one of them",
         listed_names({distributed_index_name, manifest_name}));
  }
  const auto has = [&](std::string_view start, std::string_view end) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return name.starts_with(start) && name.ends_with(end);
    });
  };
  if (has("", ".distcp") && std::ranges::binary_search(names, distributed_index_name))
    return distributed_index_name;
  if (has("", ".distcp") || has("rank-", ".safetensors")) {
    fail(ErrorCode::not_found,
         "the folder has the files of ranks, but not their list: the save did not finish, or {} "
         "was not copied",
         has("", ".distcp") ? distributed_index_name : manifest_name);
  }
  const bool has_safetensors = std::ranges::any_of(
      names, [](const std::string& name) { return is_weights_name(name) && is_safetensors(name); });
  std::vector<std::string> candidates;
  std::vector<std::string> shards;
  for (const std::string& name : names) {
    if (!is_weights_name(name) ||
        (has_safetensors ? !is_safetensors(name) : is_training_state(name)))
      continue;
    // The first part of a split GGUF leads to the others.
    const bool is_gguf = name.ends_with(".gguf");
    if (is_gguf && shard_stem(name) && name.find("-00001-of-") == std::string::npos) continue;
    (!is_gguf && !is_index_name(name) && shard_stem(name) ? shards : candidates).push_back(name);
  }
  // A GGUF beside other weights was made from them.
  const auto is_export = [](const std::string& name) { return name.ends_with(".gguf"); };
  if (!std::ranges::all_of(candidates, is_export) || !shards.empty())
    std::erase_if(candidates, is_export);
  if (!shards.empty() && std::ranges::none_of(candidates, is_index_name)) {
    fail(ErrorCode::not_found, "the folder has shards, such as {}, but no index. Get its {}",
         quote(shards.front()), has_safetensors ? index_file_name : "pytorch_model.bin.index.json");
  }
  // Such as "weights.bin", a graph's external data.
  if (has("", ".onnx") || has("", ".tflite")) {
    std::erase_if(candidates, [](const std::string& name) {
      return name.ends_with(".bin") && name.find("_model") == std::string::npos;
    });
  }
  if (candidates.empty()) {
    std::ranges::copy_if(names, std::back_inserter(candidates), is_foreign_weights_name);
    // A program leads to its data, and an index to its shards.
    for (const auto& [leader, led] :
         {std::pair(".pte", ".ptd"), std::pair(".weights.json", ".weights.h5")}) {
      if (has("", leader))
        std::erase_if(candidates,
                      [led = led](const std::string& name) { return name.ends_with(led); });
    }
  }
  if (candidates.empty() && has("", set_aside_ending)) {
    fail(ErrorCode::not_found, "a save into the folder was interrupted. Run that save again");
  }
  for (const auto is_wanted : {is_surely_a_model, is_wrapped_name}) {
    if (candidates.empty() && takes_archives)
      std::ranges::copy_if(names, std::back_inserter(candidates), is_wanted);
  }
  if (candidates.empty()) {
    fail(ErrorCode::not_found, "the folder holds no weights. Name a model's file or folder");
  }
  if (candidates.size() > 1) {
    fail(ErrorCode::invalid_argument, "the folder holds several models: {}. Name one of them",
         listed_names(candidates));
  }
  return candidates.front();
}

}  // namespace

std::string listed_names(const std::vector<std::string>& names) {
  constexpr std::size_t shown = 8;
  std::string text;
  for (std::size_t at = 0; at < std::min(names.size(), shown); ++at) {
    text += (at > 0 ? ", " : "") + quote(names[at]);
  }
  return text + (names.size() > shown ? ", ..." : "");
}

bool is_training_state(std::string_view name) {
  constexpr auto starts = std::to_array<std::string_view>(
      {"training_args", "optimizer", "scheduler", "rng_state", "scaler"});
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return name.starts_with(start); });
}

bool is_weights_name(std::string_view name) {
  if (name.starts_with('.')) return false;  // such as the "._" files of macOS
  constexpr auto endings =
      std::to_array<std::string_view>({".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl",
                                       ".pickle", ".npy", ".npz", ".jit", ".pth.tar", ".gguf"});
  const std::string_view indexed =
      is_index_name(name) ? name.substr(0, name.find(".index.")) : name;
  return std::ranges::any_of(endings,
                             [&](std::string_view ending) { return indexed.ends_with(ending); });
}

bool is_foreign_weights_name(std::string_view name) {
  const Format* format = name.starts_with('.') ? nullptr : format_by_ending(name);
  return format != nullptr && format->name != "text" && format->name != "archive" &&
         !is_weights_name(name);
}

bool is_wrapped_name(std::string_view name) {
  if (name.starts_with('.') || is_weights_name(name)) return false;
  const std::string inner = inflated_name(name);
  return Words("nemo tar zip").has_end_of(lower_case(inner))
             ? inner.find('.') != std::string::npos
             : (inner != name && (is_weights_name(inner) || is_foreign_weights_name(inner)));
}

const Format* format_of_folder(const Folder& folder, const Listing& listing,
                               std::string_view wanted) {
  const auto has = [&](bool (*is_named)(std::string_view)) {
    return wanted.empty() && std::ranges::any_of(listing, [&](const FolderEntry& entry) {
             return is_named(entry.name);
           });
  };
  const auto is_native = [](std::string_view name) {
    return name == manifest_name || name == distributed_index_name ||
           name.find("pytorch_model") != std::string_view::npos ||
           (is_weights_name(name) && is_safetensors(name));
  };
  const Format* format = has(is_native) ? nullptr : find_folder_format(folder, listing, wanted);
  // Beside weights, a table is a log or a list of labels.
  const bool is_aside =
      format == &format_named("text") &&
      (has(is_weights_name) || has(is_foreign_weights_name) || has(is_surely_a_model));
  if (format != nullptr && !is_aside) return format;
  return wanted.empty() ? rank_format_of(folder, listing) : nullptr;
}

std::vector<std::string> placed_pieces_in(const Listing& listing) {
  std::vector<std::string> pieces;
  std::set<std::string> ranks;
  std::set<std::string> parts;
  for (const std::string& name : names_of(listing)) {
    const std::size_t end = name.find("-model-");
    if (name.starts_with("shard-") && end != std::string::npos && name.ends_with(".safetensors")) {
      pieces.push_back(name);
      ranks.insert(name.substr(0, end));
      parts.insert(name.substr(end + 1));
    } else if (is_weights_name(name) && is_safetensors(name)) {
      return {};
    }
  }
  // Only the names tell how many files there should be.
  const auto refuse = [&](const std::string& cause) { throw Error(ErrorCode::not_found, cause); };
  if (!ranks.empty() && *ranks.rbegin() != fmt::format("shard-{:05}", ranks.size())) {
    refuse(
        fmt::format("a rank before {} has no file. Copy the whole folder or, if that rank saved "
                    "nothing, number the files from 1",
                    quote(*ranks.rbegin())));
  }
  std::size_t position = 0;
  for (const std::string& part : parts) {
    if (part != shard_name("model", position++, parts.size())) {
      refuse(
          fmt::format("the files named {} are of another save, or the rest of theirs are missing. "
                      "Keep one whole save",
                      quote("*-" + part)));
    }
  }
  return pieces;
}

Location path_around(const Location& input) { return is_folder(input) ? input : input.parent(); }

std::optional<std::string> find_variant_in(const Folder& folder, std::string_view variant) {
  if (!is_entry_name(variant))
    fail(ErrorCode::invalid_argument, "{} cannot name a variant. One is such as fp16",
         quote(variant));
  const Listing listing = folder.list();
  for (const std::string& name : main_weight_names(variant)) {
    if (find_entry(listing, name) != nullptr ||
        (!folder.lists_everything() && folder.open_if_there(name)))
      return name;
  }
  // Such as an adapter's, or an ONNX graph's.
  std::vector<std::string> others = names_of(listing);
  std::erase_if(others, [&](const std::string& name) {
    return split_module(split_module(name).first).second != variant ||
           !(is_weights_name(name) || is_foreign_weights_name(name));
  });
  return others.empty() ? std::nullopt : std::optional(choose(others));
}

std::string find_model_in(const Listing& listing) { return choose(names_of(listing)); }

std::string find_model_or_archive_in(const Listing& listing) {
  return choose(names_of(listing), true);
}

}  // namespace tensorkeep
