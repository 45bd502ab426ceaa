#include "core/tensor/passing_sink.hpp"
#include "core/tensor/read_profile.hpp"
#include "core/tensor/strips.hpp"

namespace tensorkeep {

Stats read_through(const Checkpoint& checkpoint, const TransferOptions& options) {
  SinkPlan plan;
  std::uint64_t total = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    plan.placements.push_back({tensor, name, total});
    total += tensor.bytes();
  }
  ProfileSample sample(total);
  for (const Placement& placement : plan.placements) sample.pass(placement.tensor);
  // Tiles suit a disk, but each would be a request of its own.
  if (sample.profile().is_network) {
    const std::vector<StripGroup> groups = groups_of(checkpoint.tensors);
    return visit_strips({groups, {[](const Strip& /*strip*/) {}}}, options);
  }
  PassingSink sink(std::move(plan), [](auto...) {});
  return transfer(checkpoint, sink, options);
}

}  // namespace tensorkeep
