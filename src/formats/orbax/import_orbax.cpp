#include <algorithm>
#include <array>
#include <vector>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/json/document.hpp"
#include "formats/flax/roles.hpp"
#include "formats/format.hpp"
#include "formats/orbax/pytree.hpp"

// A manager's folder holds steps. A step is a tree of arrays, or holds items that may be.
namespace tensorkeep::orbax {
namespace {

constexpr const char* step_metadata_name = "_CHECKPOINT_METADATA";
constexpr const char* commit_name = "commit_success.txt";
constexpr std::size_t items_to_probe = 64;
constexpr std::size_t steps_to_name = 8;

bool is_temporary(std::string_view path) {
  return path.find(".orbax-checkpoint-tmp") != std::string_view::npos;
}

[[noreturn]] void fail_unfinished(std::string_view what) {
  fail(ErrorCode::unavailable,
       "{} is a checkpoint that Orbax has not finished. Wait for the save, or open an earlier step",
       what);
}

bool is_visible_folder(const FolderEntry& entry) {
  return entry.is_folder && !entry.name.starts_with('.');
}

/// Such as "100" or "checkpoint_100".
bool is_step_name(std::string_view name) {
  name = name.substr(0, name.find(".orbax-checkpoint-tmp"));
  return parse_count(name.substr(name.rfind('_') + 1)).has_value();
}

/// Any other file might be the model that is meant, with checkpoints of its training beside it.
bool is_no_model(const FolderEntry& entry) {
  constexpr auto endings = std::to_array<std::string_view>(
      {".json", ".jsonl", ".yaml", ".yml", ".gin", ".txt", ".md", ".log", ".py", ".model"});
  const std::string& name = entry.name;
  return entry.is_folder || name.starts_with("events.out.") || name.starts_with('.') ||
         name.find('.') == std::string::npos ||
         std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); });
}

bool has_tree_items(const Folder& folder, const std::string& path, const Listing& listing) {
  std::size_t probed = 0;
  return std::ranges::any_of(listing, [&](const FolderEntry& entry) {
    if (!is_visible_folder(entry) || ++probed > items_to_probe) return false;
    const std::string item = path + entry.name + "/";
    return has_pytree_marks(folder, item, folder.list(item));
  });
}

bool is_step(const Folder& folder, const std::string& path, const Listing& listing) {
  return has_file(listing, step_metadata_name) || is_pytree(folder, path, listing) ||
         has_tree_items(folder, path, listing);
}

/// The first `limit` steps in a folder that is not one itself.
std::vector<std::string> steps_in(const Folder& folder, const Listing& listing, std::size_t limit) {
  std::vector<std::string> steps;
  for (const FolderEntry& entry : listing) {
    if (!is_visible_folder(entry) || steps.size() == limit) continue;
    const std::string path = entry.name + "/";
    const bool is_one = is_step_name(entry.name)
                            ? is_temporary(path) || is_step(folder, path, folder.list(path))
                            : folder.open_if_there(path + step_metadata_name) != nullptr;
    if (is_one) steps.push_back(entry.name);
  }
  return steps;
}

bool is_marked(const Folder& folder, const Listing& listing) {
  return has_file(listing, step_metadata_name) || has_file(listing, ".zarray") ||
         has_pytree_marks(folder, "", listing);
}

/// Throws unless the step is finished, and has every tree that it lists.
void check_step(const std::string& path, const Listing& listing, Collector& out) {
  const SourcePtr source = out.open_beside(path + step_metadata_name);
  with_file(source->name(), [&] {
    const JsonDocument json(read_text(*source), step_metadata_name, ErrorCode::corrupt);
    Json time;
    if (json.root()["commit_timestamp_nsecs"].get(time) == simdjson::SUCCESS && time.is_null() &&
        !has_file(listing, commit_name)) {
      fail(ErrorCode::unavailable,
           "Orbax has not finished this checkpoint. Wait for the save or, if you know that it is "
           "whole, create {} in it",
           commit_name);
    }
    const auto expect_tree = [&](const std::string& item, Json handler) {
      const std::string_view name = json.text(handler, "a handler");
      if (!name.ends_with("PyTreeHandler") && !name.ends_with("PyTreeCheckpointHandler") &&
          !name.ends_with("StandardCheckpointHandler"))
        return;
      if (is_pytree(out.folder(), path + item, out.folder().list(path + item))) return;
      fail(ErrorCode::not_found, "the arrays of {} are missing. Download or copy the whole folder",
           item.empty() ? "the checkpoint" : quote(item));
    };
    const auto handlers = JsonDocument::find(json.root(), "item_handlers");
    if (!handlers) return;
    if (!handlers->is_object()) return expect_tree("", *handlers);
    for (const auto [item, handler] : json.object(*handlers, "item_handlers")) {
      if (handler.is_string()) expect_tree(std::string(item) + "/", handler);
    }
  });
}

/// `root` names an item that has items of its own, as a saved random key does.
void import_step(const std::string& path, const Listing& listing, Collector& out,
                 const std::string& root = "") {
  const Folder& folder = out.folder();
  if (has_file(listing, step_metadata_name)) check_step(path, listing, out);
  const auto inner_cache = make_decode_cache();
  if (is_pytree(folder, path, listing)) return import_pytree(path, root, out, inner_cache);
  for (const FolderEntry& entry : listing) {
    if (!is_visible_folder(entry)) continue;
    const std::string item = path + entry.name + "/";
    if (is_temporary(entry.name)) fail_unfinished(quote(path + entry.name));
    const std::string name = root.empty() ? entry.name : root + "." + entry.name;
    const Listing inner = folder.list(item);
    if (is_pytree(folder, item, inner)) {
      import_pytree(item, name, out, inner_cache);
    } else if (root.empty() && has_tree_items(folder, item, inner)) {
      import_step(item, inner, out, name);
    } else {
      out.skip(name, "an item that is not a tree of arrays");
    }
  }
}

bool probe_folder(const Folder& folder, const Listing& listing) {
  if (is_marked(folder, listing)) return true;
  try {
    return std::ranges::all_of(listing, is_no_model) &&
           (is_step(folder, "", listing) || !steps_in(folder, listing, 1).empty());
  } catch (const Error& error) {
    // A folder that may not be entered, such as lost+found, must not hide a model of another kind.
    if (error.system_error() == 0) throw;
    return false;
  }
}

void import_folder(const Listing& listing, Collector& out) {
  const Folder& folder = out.folder();
  if (is_temporary(folder.path_of(""))) fail_unfinished("this");
  out.set_roles({place_flax_tree});
  // Arrays, too, can have names such as "layer_1".
  const bool is_one = is_marked(folder, listing) || is_pytree(folder, "", listing);
  std::vector<std::string> steps;
  if (!is_one) steps = steps_in(folder, listing, listing.size());
  if (steps.empty()) return import_step("", listing, out);
  if (std::ranges::all_of(steps, is_temporary)) fail_unfinished(quote(steps.back()));
  for (const std::string& step : steps) {
    if (is_temporary(step)) out.skip(step, "a step that Orbax has not finished");
  }
  std::erase_if(steps, is_temporary);
  if (steps.size() == 1) return import_step(steps[0] + "/", folder.list(steps[0]), out);
  std::ranges::stable_sort(steps, {}, &std::string::size);
  std::string names = steps.size() > steps_to_name ? "..." : "";
  for (std::size_t at = steps.size() - std::min(steps.size(), steps_to_name); at < steps.size();
       ++at)
    names += (names.empty() ? "" : ", ") + quote(steps[at]);
  fail(ErrorCode::invalid_argument, "the folder holds {} checkpoints: {}. Name one of them",
       steps.size(), names);
}

/// A manifest or a node of OCDBT.
bool probe(const Probe& file) {
  return file.start.starts_with("\x0C\xDB\x3A\x2A") || file.start.starts_with("\x0C\xDB\x20\xDE");
}

void import_file(const SourcePtr& /*source*/, Collector& /*out*/) {
  fail(ErrorCode::invalid_argument, "an Orbax checkpoint is a whole folder. Name the folder");
}

}  // namespace
}  // namespace tensorkeep::orbax

namespace tensorkeep {

extern const Format orbax_format{.name = "orbax",
                                 .summary = "Orbax checkpoints",
                                 .probe = orbax::probe,
                                 .import = orbax::import_file,
                                 .probe_folder = orbax::probe_folder,
                                 .import_folder = orbax::import_folder,
                                 .owns_folder = true};

}  // namespace tensorkeep
