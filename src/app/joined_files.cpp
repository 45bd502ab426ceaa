#include "app/joined_files.hpp"

#include <algorithm>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/io/lazy_file.hpp"
#include "tensorkeep/checksums.hpp"

namespace tensorkeep {
namespace {

Model open_shard(const Folder& folder, const std::string& name, const OpenOptions& options,
                 bool is_one_of_few) {
  std::shared_ptr<const Source> source;
  try {
    source = folder.open(name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    fail(ErrorCode::not_found, "its shard {} is missing. Download or copy it into the same folder",
         quote(name));
  }
  return open_one(is_one_of_few ? source : sparing_descriptors(source), nullptr, options);
}

}  // namespace

Model open_joined(const std::vector<std::string>& names, const Folder& folder,
                  const OpenOptions& options,
                  const std::function<Checkpoint(const std::vector<Checkpoint>&)>& join) {
  if (names.empty()) fail_damaged("the index lists no tensors");
  std::vector<Model> shards(names.size());
  for_each_index(names.size(), worker_count(0, headers_in_flight), [&](std::size_t at) {
    shards[at] = open_shard(folder, names[at], options, names.size() <= few_shards);
  });

  Model model{.format = shards.front().format};
  std::vector<Checkpoint> parts;
  parts.reserve(shards.size());
  std::set<std::string> unsafe_imports;
  for (Model& shard : shards) {
    unsafe_imports.insert(shard.unsafe_imports.begin(), shard.unsafe_imports.end());
    model.files.push_back(shard.files.front());
    parts.push_back(std::move(shard.checkpoint));
  }
  model.unsafe_imports.assign(unsafe_imports.begin(), unsafe_imports.end());
  model.checkpoint = join(parts);
  // Each file has checksums of its own, so the whole has only the request for them.
  if (model.checkpoint.metadata) model.checkpoint.metadata->erase(checksums_key);
  if (std::ranges::any_of(model.files, &ModelFile::has_checksums))
    request_checksums(model.checkpoint.metadata);
  return model;
}

bool stores_checksums(const std::optional<Metadata>& metadata) {
  return has_checksums(metadata) &&
         !std::ranges::count(*metadata, Metadata::value_type(checksums_key, ""));
}

}  // namespace tensorkeep
