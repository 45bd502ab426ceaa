#include "tensorkeep/open.hpp"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/workers.hpp"
#include "io/file_source.hpp"
#include "io/folder.hpp"
#include "safetensors/shard_index.hpp"
#include "safetensors/shard_names.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

constexpr unsigned headers_in_flight = 16;
constexpr int attempts_beside_a_save = 5;

Model open_shard(const Folder& folder, const std::string& name, const OpenOptions& options) {
  std::shared_ptr<const Source> source;
  try {
    source = folder.open(name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    fail(ErrorCode::not_found, "its shard {} is missing. Download or copy it into the same folder",
         quote(name));
  }
  return open_model(source, options);
}

Model open_shards(const ShardIndex& index, const Folder& folder, const OpenOptions& options) {
  const std::vector<std::string> names = index.shards();
  if (names.empty())
    fail(ErrorCode::corrupt, "the index lists no tensors. Download or save it again");
  std::vector<Model> shards(names.size());
  std::atomic<std::size_t> next{0};
  const auto threads = std::min<std::size_t>(worker_count(0, headers_in_flight), names.size());
  run_workers(static_cast<unsigned>(threads), [&](unsigned, const std::atomic<bool>& stop) {
    for (std::size_t at = next++; at < names.size() && !stop; at = next++) {
      shards[at] = open_shard(folder, names[at], options);
    }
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
  model.checkpoint = join_shards(index, parts);
  return model;
}

/// Empty if a save replaced the index meanwhile: the shards might then be of two models.
std::optional<Model> open_indexed(const FileSource& index, const fs::path& path,
                                  const OpenOptions& options) {
  try {
    Model model = open_shards(read_shard_index(index), *local_folder(path.parent_path()), options);
    if (index.is_still_at(path)) return model;
  } catch (const Error&) {
    if (index.is_still_at(path)) throw;
  }
  return std::nullopt;
}

/// A damaged index is best explained as an index.
bool is_named_as_index(const fs::path& path) { return is_index_name(path.filename().native()); }

/// Null if a save into the folder removed the file after the folder was listed.
std::shared_ptr<FileSource> open_listed(const fs::path& file) {
  try {
    return std::make_shared<FileSource>(file);
  } catch (const Error& error) {
    std::error_code ignored;
    if (error.code() != ErrorCode::not_found || fs::is_symlink(file, ignored)) throw;
    return nullptr;
  }
}

/// Tied weights and compression make tensors outweigh their file, but not by this much.
std::uint64_t default_max_bytes(const Source& source) {
  return 64 * std::min(source.size(), std::uint64_t{1} << 56) + 1024 * mib;
}

void require_every_tensor(const Checkpoint& checkpoint) {
  for (const Skipped& entry : checkpoint.skipped) {
    if (!entry.is_tensor) continue;
    throw make_error(ErrorCode::unsupported, "{}, or open the rest with --skip-unsupported",
                     entry.reason)
        .in_tensor(entry.name);
  }
}

}  // namespace

Model open_model(const std::shared_ptr<const Source>& source, const OpenOptions& options) {
  return with_file(source->name(), [&] {
    const Format& format = find_format(source, options.format);
    Collector found(options.max_bytes.value_or(default_max_bytes(*source)));
    format.import(source, found);
    Model model{std::move(found.checkpoint()),
                std::string(format.name),
                {{source->name(), source->size()}}};
    if (!options.skip_unsupported) require_every_tensor(model.checkpoint);
    for (const auto& [name, use] : found.imports()) {
      if (!is_harmless(name, use)) model.unsafe_imports.push_back(name);
    }
    return model;
  });
}

Model open_model(const fs::path& path, const OpenOptions& options) {
  check_path(path);
  for (int attempt = 0; attempt < attempts_beside_a_save; ++attempt) {
    std::error_code ignored;
    const fs::path chosen = fs::is_directory(path, ignored) ? find_model_in(path) : path;
    auto file = chosen == path ? std::make_shared<FileSource>(path) : open_listed(chosen);
    if (!file) continue;
    if (!is_named_as_index(chosen) && !looks_like_json(*file))
      return open_model(std::move(file), options);
    if (auto model =
            with_file(chosen.native(), [&] { return open_indexed(*file, chosen, options); })) {
      return std::move(*model);
    }
  }
  throw Error(ErrorCode::unavailable,
              "it keeps being replaced. Open it once the saves have finished")
      .in_file(path.native());
}

}  // namespace tensorkeep
