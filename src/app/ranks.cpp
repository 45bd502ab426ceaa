#include "tensorkeep/ranks.hpp"

#include <algorithm>
#include <utility>

#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/compressed.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/history.hpp"
#include "models/derive/map_weights.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {

namespace {

std::string builtin_plan_in(const FolderPtr& folder) {
  return with_file(folder->path_of(config_name), [&] {
    const auto file = folder->open_if_there(config_name);
    if (!file) {
      fail(ErrorCode::not_found,
           "there is no such file, and the built-in plan is chosen from it. Give a plan");
    }
    return builtin_plan(read_text(*file));
  });
}

/// The config beside an archive is not its model's.
bool may_be_archive(const Location& location, const Folder& around) {
  const auto is_archive = [](const std::string& name) {
    return is_wrapped_name(name) && !is_weights_name(inflated_name(name));
  };
  if (!is_folder(location)) return is_archive(location.leaf());
  return !around.open_if_there(config_name) &&
         std::ranges::any_of(around.list(), is_archive, &FolderEntry::name);
}

}  // namespace

std::string builtin_plan_at(const std::filesystem::path& model) { return builtin_plan_for(model); }

std::string builtin_plan_for(const Location& model) {
  const Location location = resolved(model);
  const FolderPtr around = folder_around(location);
  return builtin_plan_in(may_be_archive(location, *around)
                             ? open_model_at(location, {.skip_unsupported = true}).folder
                             : around);
}

std::optional<std::string> packed_builtin_plan(const Model& model) {
  if (!history_of(model).input.is_in_archive) return std::nullopt;
  return builtin_plan_in(model.folder);
}

Checkpoint open_rank(const std::filesystem::path& path, const Plan& plan, const Rank& rank,
                     const RankOptions& options) {
  OpenOptions input = options.input;
  input.read_ahead = false;
  Checkpoint whole = open(path, input);
  return with_file(Location(path).text(), [&] {
    const Partition partition(std::move(whole), plan, rank.world_size, rank.stages);
    Checkpoint share = partition.share(rank.rank, rank.stage);
    if (!options.dtype) return share;
    // The whole model says what is cast, since a share may hold a scale without its weight.
    const Checkpoint typed = cast(partition.checkpoint(), *options.dtype);
    return cast(share, *options.dtype, [&](const NamedTensor& each) {
      return typed.tensors.at(each.name).dtype() == *options.dtype;
    });
  });
}

Checkpoint load_rank(const std::filesystem::path& path, const Plan& plan, const Rank& rank,
                     const RankOptions& options) {
  const Checkpoint share = open_rank(path, plan, rank, options);
  const std::vector<Buffer> buffers = load(share, options.transfer);
  const auto step = [&](Draft& draft) {
    for (Weight& weight : draft.weights) {
      for (Part& part : weight.parts)
        part.tensor = memory_tensor(part.tensor.type(), Bytes::of(buffers[part.origin]));
    }
  };
  return map_weights(share, step).checkpoint;
}

}  // namespace tensorkeep
