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
  Location file = resolved(path);
  if (is_folder(file))
    file = file / with_file(path.native(), [&] { return find_model_in(folder_at(file)->list()); });
  const auto source = source_at(file);
  if (looks_like_json(*source)) {
    throw Error(ErrorCode::unsupported,
                "each shard has metadata of its own. Name a shard, or rewrite the model with "
                "`convert --metadata`")
        .in_file(file.text());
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
  Staged edited = stage_file(checkpoint, file, {.transfer = options});
  // Otherwise the old tensors would replace a newer save.
  if (!is_still_at(*source, file)) {
    throw Error(ErrorCode::unavailable, "it was replaced meanwhile, and is left so. Try again")
        .in_file(file.text());
  }
  edited.commit();
  return keeps_checksums ? SafetensorsFile(source_at(file)).header().metadata().value_or(Metadata())
                         : metadata;
}

}  // namespace tensorkeep
