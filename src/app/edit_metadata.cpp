#include <utility>

#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "core/safetensors/shard_index.hpp"
#include "tensorkeep/convert.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {

Metadata edit_metadata(const std::filesystem::path& path,
                       const std::map<std::string, std::optional<std::string>>& changes,
                       const TransferOptions& options) {
  check_writable(path);
  std::filesystem::path file = resolved(path);
  if (is_folder(file))
    file /= with_file(path.native(), [&] { return find_model_in(folder_at(file)->list()); });
  const auto source = open_source(file);
  if (looks_like_json(*source)) {
    throw Error(ErrorCode::unsupported,
                "each shard has metadata of its own. Name a shard, or rewrite the model with "
                "`convert --metadata`")
        .in_file(file.native());
  }
  const SafetensorsFile stored(source);
  const Metadata old = stored.header().metadata().value_or(Metadata());
  Metadata metadata = old;
  for (const auto& [key, value] : changes) {
    if (value) {
      metadata[key] = *value;
    } else {
      metadata.erase(key);
    }
  }
  if (metadata == old) return metadata;

  // New checksums must not vouch for damaged bytes.
  const bool keeps_checksums = has_checksums(metadata);
  Checkpoint checkpoint =
      stored.verifying(keeps_checksums ? Verify::if_present : Verify::never).checkpoint();
  checkpoint.metadata = metadata.empty() ? std::nullopt : std::optional(metadata);
  const auto progress = [&](std::uint64_t done, std::uint64_t total) {
    if (options.progress) options.progress(done, total);
    // Otherwise the old tensors would replace a newer save.
    if (done == total && !is_still_at(*source, file)) {
      fail(ErrorCode::unavailable, "it was replaced meanwhile, and is left so. Try again");
    }
  };
  save(checkpoint, file, {.transfer = {options.threads, progress}});
  return keeps_checksums ? SafetensorsFile(file).header().metadata().value_or(Metadata())
                         : metadata;
}

}  // namespace tensorkeep
