#include "app/open_sets.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "app/formats.hpp"
#include "app/rank_checkpoints.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/safetensors/impostors.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/verifying_source.hpp"
#include "formats/layout/placer.hpp"
#include "formats/state/other_names.hpp"
#include "formats/torch/import_torch.hpp"
#include "models/derive/history.hpp"
#include "models/plans/manifest.hpp"

namespace tensorkeep {
namespace {

/// Readers of containers know nothing of formats, so their errors get its name here.
template <class Import>
void as_format(const Format& format, const Import& import) {
  try {
    import();
  } catch (const Error& error) {
    const bool names_itself = format.name == "safetensors" || format.has_pickles;
    if (names_itself || error.code() != ErrorCode::corrupt) throw;
    Error named(error.code(), fmt::format("not valid as {}: {}", format.name, error.cause()));
    if (error.tensor()) named.in_tensor(*error.tensor());
    throw std::move(named.in_file(error.file()));
  }
}

/// A sound file that is not read must not be called damaged.
void refuse_other_kind(const Source& source) {
  if (const auto kind = describe_other_kind(peek(source, 0, 512)))
    throw Error(ErrorCode::unsupported, *kind);
}

}  // namespace

Model model_of(Collector& found, std::string_view format, const OpenOptions& options) {
  Model model{std::move(found.checkpoint()), std::string(format), found.files()};
  if (format == "safetensors") {
    model.files.front().has_checksums = stores_checksums(model.checkpoint.metadata);
  } else if (options.verify == Verify::always) {
    fail_no_checksums();
  }
  for (const Skipped& entry : model.checkpoint.skipped) {
    if (!entry.is_tensor || options.skip_unsupported) continue;
    throw make_error(ErrorCode::unsupported, "{}, or open the rest with --skip-unsupported",
                     entry.reason)
        .in_tensor(entry.name);
  }
  for (const auto& [name, use] : found.imports()) {
    if (!is_harmless(name, use)) model.unsafe_imports.push_back(name);
  }
  if (!found.warnings().empty()) change_history(model).left_alone = found.warnings();
  if (found.roles()) {
    change_history(model).input.roles = std::make_shared<const layout::StoredRoles>(
        layout::StoredRoles{*found.roles(), model.checkpoint.tensors});
  }
  return model;
}

Model open_folder(const Format& format, const FolderPtr& folder, const Listing& listing,
                  const OpenOptions& options) {
  Collector found(nullptr, folder, options);
  as_format(format, [&] { format.import_folder(listing, found); });
  return model_of(found, format.name, options);
}

Model open_one(const SourcePtr& source, const FolderPtr& folder, const OpenOptions& options) {
  return with_file(source->name(), [&] {
    const Format& format = find_format(source, options.format);
    Collector found(source, folder, options);
    try {
      as_format(format, [&] { format.import(source, found); });
    } catch (const Error& error) {
      if (error.code() == ErrorCode::corrupt && options.format.empty()) refuse_other_kind(*source);
      throw;
    }
    if (!joins_ranks(format.name)) report_lone_rank(*source, folder.get(), found);
    return model_of(found, format.name, options);
  });
}

Model open_shards(const SourcePtr& index, const FolderPtr& folder, const OpenOptions& options) {
  const ShardIndex listed = read_shard_index(*index);
  return open_joined(listed.shards(), *folder, options, [&](const std::vector<Checkpoint>& parts) {
    Checkpoint joined = join_shards(listed, parts);
    std::vector<const Checkpoint*> shards;
    shards.reserve(parts.size());
    for (const Checkpoint& part : parts) shards.push_back(&part);
    state::settle_structure(joined, shards, options.max_bytes);
    return joined;
  });
}

Model open_pieces(const SourcePtr& index, const FolderPtr& folder, const OpenOptions& options) {
  const Manifest manifest = read_manifest(*index);
  return open_joined(manifest.files, *folder, options,
                     [&](const auto& parts) { return join_pieces(manifest, parts); });
}

Model open_placed_pieces(const std::vector<std::string>& names, const Folder& folder,
                         const OpenOptions& options) {
  return open_joined(names, folder, options, join_placed_pieces);
}

Model open_distributed(const SourcePtr& index, const FolderPtr& folder,
                       const OpenOptions& options) {
  Collector found(index, folder, options);
  import_distributed(index, found);
  return model_of(found, "torch", options);
}

}  // namespace tensorkeep
