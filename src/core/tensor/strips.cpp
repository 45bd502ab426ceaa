#include "core/tensor/strips.hpp"

#include <algorithm>

#include "core/tensor/first_pass.hpp"
#include "core/tensor/network_strips.hpp"
#include "core/tensor/strip_reader.hpp"

namespace tensorkeep {
namespace {

/// Whether a tensor that must be read in order would be shared among threads.
bool splits_an_ordered_tensor(std::span<const StripGroup> groups) {
  return std::ranges::any_of(groups, [](const StripGroup& group) {
    return std::ranges::any_of(group.tensors, [](const Tensor& each) {
      return each.bytes() > tile_bytes && profile_of(each).in_order;
    });
  });
}

/// `work` has a group.
ReadProfile profile_of_groups(const StripWork& work) {
  ReadProfile profile;
  for (std::size_t side = 0; side < work.groups.front().tensors.size(); ++side) {
    std::uint64_t total = 0;
    for (const StripGroup& group : work.groups) total += group.tensors[side].bytes();
    ProfileSample sample(total);
    for (const StripGroup& group : work.groups) sample.pass(group.tensors[side]);
    profile.add(sample.profile());
  }
  if (!work.keeps_order) profile.in_order = splits_an_ordered_tensor(work.groups);
  return profile;
}

}  // namespace

Stats visit_strips(const StripWork& work, const TransferOptions& options) {
  std::uint64_t total = 0;
  std::vector<GroupPart> parts;
  FirstPasses passes;
  for (std::size_t index = 0; index < work.groups.size(); ++index) {
    const StripGroup& group = work.groups[index];
    if (group.tensors.front().bytes() == 0) continue;
    total += group.tensors.front().bytes();
    parts.push_back({index, {0, group.tensors.front().type().elements()}});
    for (const Tensor& tensor : group.tensors) passes.find_in(tensor, group.file);
  }
  Job job(total * work.rounds.size(), options);
  if (parts.empty()) return job.finish();
  passes.run_before(job);

  const ReadProfile profile = profile_of_groups(work);
  const StripReader reader(work, job);
  if (profile.is_network) {
    read_from_network(reader, parts, profile);
  } else {
    reader.read(parts, work.rounds, profile);
  }
  return job.finish();
}

std::vector<StripGroup> groups_of(const TensorMap& tensors) {
  std::vector<StripGroup> groups;
  groups.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) groups.push_back({name, {tensor}});
  return groups;
}

}  // namespace tensorkeep
