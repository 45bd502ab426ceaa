#include "tensorkeep/ranks.hpp"

#include <utility>

#include "app/model_config.hpp"
#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {

std::string builtin_plan_at(const std::filesystem::path& model) { return builtin_plan_for(model); }

std::string builtin_plan_for(const Location& model) {
  const auto folder = folder_around(resolved(model));
  return with_file(folder->path_of(config_name), [&] {
    const auto file = folder->open_if_there(config_name);
    if (!file) {
      fail(ErrorCode::not_found,
           "there is no such file, and the built-in plan is chosen from it. Give a plan");
    }
    return builtin_plan(read_text(*file));
  });
}

Checkpoint open_rank(const std::filesystem::path& path, const Plan& plan, const Rank& rank,
                     const RankOptions& options) {
  OpenOptions input = options.input;
  input.read_ahead = false;
  Checkpoint whole = open(path, input);
  return with_file(path.native(), [&] {
    Checkpoint share = Partition(std::move(whole), plan, rank.world_size, rank.stages)
                           .share(rank.rank, rank.stage);
    if (options.dtype) share = cast(share, *options.dtype);
    return share;
  });
}

Checkpoint load_rank(const std::filesystem::path& path, const Plan& plan, const Rank& rank,
                     const RankOptions& options) {
  const Checkpoint share = open_rank(path, plan, rank, options);
  std::vector<Buffer> buffers = load(share, options.transfer);
  Checkpoint loaded{.metadata = share.metadata};
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const auto& [name, tensor] = share.tensors[index];
    loaded.tensors.add(name, memory_tensor(tensor.type(), Bytes::of(std::move(buffers[index]))));
  }
  return loaded;
}

}  // namespace tensorkeep
