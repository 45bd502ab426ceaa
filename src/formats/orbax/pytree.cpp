#include "formats/orbax/pytree.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/json/document.hpp"
#include "formats/flax/tree.hpp"
#include "formats/orbax/zarr_tensor.hpp"

namespace tensorkeep::orbax {
namespace {

constexpr const char* metadata_name = "_METADATA";
constexpr const char* aggregate_name = "checkpoint";
constexpr const char* strings_name = "_strings.json";
constexpr std::size_t folders_to_probe = 16;

bool has_process_databases(const Listing& listing) {
  return std::ranges::any_of(listing, [](const FolderEntry& entry) {
    return entry.is_folder && entry.name.starts_with("ocdbt.process_");
  });
}

bool has_array(const Listing& listing) {
  return has_file(listing, ".zarray") || has_file(listing, "zarr.json");
}

/// "a/b/c" is "a/b" and "c".
std::pair<std::string, std::string> split_key(const std::string& key) {
  const std::size_t slash = key.rfind('/');
  if (slash == std::string::npos) return {"", key};
  return {key.substr(0, slash), key.substr(slash + 1)};
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

bool is_array_type(std::string_view type) {
  return is_one_of(type, {"np.ndarray", "jax.Array", "scalar"});
}

class PytreeReader {
 public:
  PytreeReader(std::string path, std::string root, Collector& out,
               const std::shared_ptr<DecodeCache>& inner_cache)
      : path_(std::move(path)),
        root_(std::move(root)),
        out_(out),
        listing_(out.folder().list(path_)),
        options_{.cache = out.cache(), .inner_cache = inner_cache} {}

  void read() {
    if (has_file(listing_, metadata_name)) read_json(metadata_name, &PytreeReader::read_metadata);
    if (has_file(listing_, strings_name)) read_json(strings_name, &PytreeReader::read_strings);
    if (has_file(listing_, aggregate_name)) read_aggregate();
    add_arrays(read_store());
    for (const auto& [name, type] : leaves_) account_for(name, type);
    for (const std::string& name : overwritten_) {
      out_.refuse(full_name(name),
                  "two arrays of the tree have this name, and Orbax kept only one. Save it again "
                  "with no dots in its keys");
    }
  }

 private:
  std::string full_name(const std::string& name) const {
    return root_.empty() || name.empty() ? root_ + name : root_ + "." + name;
  }

  void read_json(const char* name, void (PytreeReader::*read)(const JsonDocument&)) {
    const SourcePtr source = out_.open_beside(path_ + name);
    with_file(source->name(),
              [&] { (this->*read)(JsonDocument(read_text(*source), name, ErrorCode::corrupt)); });
  }

  void read_metadata(const JsonDocument& json) {
    const Json root = json.root();
    options_.may_omit_chunks = !json.flag_or(root, "store_array_data_equal_to_fill_value", false);
    for (const auto [ignored, leaf] :
         json.object(json.field(root, "tree_metadata"), "tree_metadata")) {
      std::string name;
      std::string_view separator;
      for (const Json key : json.array(json.field(leaf, "key_metadata"), "key_metadata")) {
        name += std::exchange(separator, ".");
        name += json.text(json.field(key, "key"), "key");
      }
      const std::string_view type = json.text_or(json.field(leaf, "value_metadata"), "value_type");
      std::string& known = leaves_[name];
      if (is_array_type(known) && is_array_type(type)) overwritten_.push_back(name);
      if (!is_array_type(known)) known = type;
    }
  }

  void read_strings(const JsonDocument& json) {
    for (const auto [name, text] : json.object(json.root(), "the strings"))
      leaves_[std::string(name)] = "string";
  }

  /// Older versions kept the tree's structure and its small values in one file of Flax's kind.
  void read_aggregate() {
    const Checkpoint& found = out_.checkpoint();
    std::size_t tensor = found.tensors.size();
    std::size_t skipped = found.skipped.size();
    const SourcePtr source = out_.open_beside(path_ + aggregate_name);
    with_file(source->name(), [&] {
      import_flax_tree(source, root_, out_, [&](const std::string&, const std::string& name) {
        leaves_.emplace(name, "np.ndarray");
      });
    });
    for (; tensor < found.tensors.size(); ++tensor) listed_.insert(found.tensors[tensor].name);
    for (; skipped < found.skipped.size(); ++skipped) listed_.insert(found.skipped[skipped].name);
  }

  Store read_store() const {
    if (has_file(listing_, ocdbt_manifest_name)) return read_ocdbt_store(path_, out_);
    if (!has_process_databases(listing_)) return read_folder_store(path_, out_);
    fail(ErrorCode::not_found,
         "it has the databases of its processes, but not their list: the save did not finish, or "
         "{} was not copied",
         quote(path_ + std::string(ocdbt_manifest_name)));
  }

  void add_arrays(const Store& store) {
    std::set<std::string> arrays;
    for (const auto& entry : store) {
      const auto parts = split_key(entry.first);
      const std::string& name = parts.first;
      if (!is_one_of(parts.second, {".zarray", "zarr.json"})) continue;
      const SourcePtr description = entry.second();
      if (parts.second == "zarr.json" && is_zarr_group(*description)) continue;
      out_.add(full_name(name), [&] {
        return zarr_tensor(read_zarr_metadata(*description), store, name.empty() ? "" : name + "/",
                           options_);
      });
      arrays.insert(name);
      listed_.insert(full_name(name));
    }
    for (const auto& entry : store) expect_described(entry.first, arrays);
  }

  /// Without its description, an array would be passed over in silence.
  void expect_described(const std::string& key, const std::set<std::string>& arrays) const {
    auto [folder, last] = split_key(key);
    if (folder.empty() || last.find_first_not_of("0123456789.") != std::string::npos) return;
    // A chunk is at most one level deep for each dimension, and one more.
    for (unsigned level = 0; level <= 33; ++level, folder = split_key(folder).first) {
      if (arrays.contains(folder)) return;
    }
    fail(ErrorCode::not_found,
         "the chunk {} has no .zarray or zarr.json. Copy the whole folder, with its hidden files",
         quote(path_ + key));
  }

  void account_for(const std::string& name, const std::string& type) {
    const std::string full = full_name(name);
    if (listed_.contains(full) || is_one_of(type, {"Dict", "List", "Tuple", "NamedTuple"})) return;
    if (type == "None") return out_.skip(full, "None");
    if (type == "string") return out_.skip(full, "text");
    if (is_array_type(type)) {
      throw make_error(ErrorCode::not_found,
                       "the checkpoint lists it, but its values are missing. Download or copy the "
                       "whole folder again")
          .in_tensor(full);
    }
    out_.refuse(full, fmt::format("it is a {}, which a custom handler saved. Save it as an array",
                                  quote(type)));
  }

  std::string path_;
  std::string root_;
  Collector& out_;
  Listing listing_;
  ZarrOptions options_;
  /// What the tree should hold: Orbax's name for each leaf, and for its type.
  std::map<std::string, std::string> leaves_;
  /// Orbax stores {"a": {"b": x}} and {"a.b": y} in one place.
  std::vector<std::string> overwritten_;
  /// The full names that the collector has been given.
  std::set<std::string> listed_;
};

}  // namespace

bool has_file(const Listing& listing, std::string_view name) {
  const FolderEntry* entry = find_entry(listing, name);
  return entry != nullptr && !entry->is_folder;
}

bool has_pytree_marks(const Folder& folder, const std::string& path, const Listing& listing) {
  if (has_file(listing, metadata_name) || has_file(listing, ocdbt_manifest_name) ||
      has_process_databases(listing))
    return true;
  // TensorFlow's file of this name is text.
  return has_file(listing, aggregate_name) && is_flax_tree(folder.open(path + aggregate_name));
}

bool is_pytree(const Folder& folder, const std::string& path, const Listing& listing) {
  if (has_pytree_marks(folder, path, listing) || has_array(listing)) return true;
  std::size_t probed = 0;
  for (const FolderEntry& entry : listing) {
    if (!entry.is_folder) continue;
    if (++probed > folders_to_probe) break;
    const std::string inner = path + entry.name;
    if (folder.open_if_there(inner + "/.zarray") || folder.open_if_there(inner + "/zarr.json"))
      return true;
  }
  return false;
}

void import_pytree(const std::string& path, const std::string& root, Collector& out,
                   const std::shared_ptr<DecodeCache>& inner_cache) {
  PytreeReader(path, root, out, inner_cache).read();
}

}  // namespace tensorkeep::orbax
