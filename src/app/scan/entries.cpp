#include "app/scan/entries.hpp"

#include "app/scan/file_kinds.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::scanning {
namespace {

/// An archive may repeat a name.
using EntriesByPath = std::multimap<std::string_view, Entry*>;

void follow_distributed_index(Entry& index, const EntriesByPath& by_path) {
  for (const auto& [file, pieces] : pieces_listed_in(index.open(), index.path)) {
    auto [named, end] = by_path.equal_range(file);
    if (named == end && !index.fault) {
      index.fault =
          make_error(ErrorCode::not_found,
                     "the checkpoint's file {} is missing. Download or copy it", quote(file));
    }
    for (; named != end; ++named) named->second->pieces.insert(pieces.begin(), pieces.end());
  }
}

/// A download often leaves out the shards of one of two indexes, so those need not be there.
void follow_shard_index(const Entry& index, const EntriesByPath& by_path) {
  const std::string folder = index.path.substr(0, index.path.rfind('/') + 1);
  for (const std::string& shard : read_shard_index(*index.open()).shards()) {
    if (code::is_in_git(shard)) {
      fail(ErrorCode::unsupported, "the shard {} is in Git's own folder, which is not examined",
           quote(shard));
    }
    auto [named, end] = by_path.equal_range(folder + normal_name(shard));
    for (; named != end; ++named) named->second->is_named = true;
  }
}

bool is_weights_index(std::string_view name) {
  return is_index_name(name) && !name.starts_with('.') &&
         (name.find(".safetensors.") != std::string_view::npos ||
          name.find(".bin.") != std::string_view::npos);
}

/// zarr numbers its chunks below a description, and OCDBT keeps them in a folder "d". They look
/// like compressed files with more bytes behind, and are only ever decoded as values.
bool is_chunk_of_array(std::string_view path, const EntriesByPath& by_path) {
  const auto parent_of = [](std::string_view each) {
    return each.substr(0, each.size() - leaf_of(each).size());
  };
  const auto has = [&](std::string_view folder, const char* name) {
    return by_path.contains(std::string(folder) + name);
  };
  if (leaf_of(path).find_first_not_of("0123456789abcdef.") != std::string_view::npos) return false;
  std::string_view folder = parent_of(path);
  if (has(folder, ".zarray") || has(folder, "zarr.json")) return true;
  while (!folder.empty()) {
    folder.remove_suffix(1);
    const std::string_view name = leaf_of(folder);
    folder = parent_of(folder);
    if (name == "d") return has(folder, "manifest.ocdbt");
    if (name == "c") return has(folder, "zarr.json");
    if (!parse_count(name)) return false;
  }
  return false;
}

}  // namespace

void follow_indexes(std::vector<Entry>& entries) {
  EntriesByPath by_path;
  for (Entry& entry : entries) {
    if (entry.why_not_examined.empty()) by_path.emplace(entry.path, &entry);
  }
  for (const auto& [path, entry] : by_path) {
    try {
      if (is_distributed_index(path)) follow_distributed_index(*entry, by_path);
      if (is_weights_index(leaf_of(path))) follow_shard_index(*entry, by_path);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      entry->fault = error;
    }
  }
  for (const auto& [path, entry] : by_path) {
    if (!entry->is_named && entry->pieces.empty() && is_chunk_of_array(path, by_path))
      entry->why_not_examined = "values of an Orbax or zarr array";
  }
}

}  // namespace tensorkeep::scanning
