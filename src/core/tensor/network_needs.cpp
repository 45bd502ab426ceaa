#include "core/tensor/network_needs.hpp"

#include <algorithm>

#include "core/tensor/gather.hpp"

namespace tensorkeep {
namespace {

// Inputs are in step only roughly: a block or a row of scales may straddle an end. This also takes
// in the whole of a small input, such as a table.
constexpr std::uint64_t share_margin = 256 * kib;

/// The part of `range` that corresponds to these elements out of `count`.
Range share_of(Range range, Range elements, std::uint64_t count) {
  const auto place_of = [&](std::uint64_t element) {
    const double share = static_cast<double>(element) / static_cast<double>(count);
    return static_cast<std::uint64_t>(share * static_cast<double>(range.size));
  };
  const std::uint64_t start = std::max(place_of(elements.offset), share_margin) - share_margin;
  const std::uint64_t end = std::min(place_of(elements.exclusive_end()) + share_margin, range.size);
  return {range.offset + start, end - start};
}

}  // namespace

NetworkNeeds NeedsFinder::needs_of(const GroupPart& part) {
  NetworkNeeds needs{part};
  for (const Tensor& tensor : groups_[part.group].tensors) add(tensor, needs);
  return needs;
}

void NeedsFinder::add(const Tensor& tensor, NetworkNeeds& needs) {
  if (tensor.bytes() == 0) return;
  const std::uint64_t count = groups_[needs.part.group].tensors.front().type().elements();
  const bool is_whole = needs.part.elements.size == count;
  if (auto extent = tensor.extent()) {
    if (!is_whole) extent->range = share_of(extent->range, needs.part.elements, count);
    return want(std::move(*extent), needs);
  }
  const TensorInputs inputs = tensor.inputs();
  if (inputs.use == TensorInputs::Use::in_step ||
      (inputs.use == TensorInputs::Use::whole && is_whole)) {
    for (const Tensor& input : inputs.tensors) add(input, needs);
    return;
  }
  // A strided view is fetched whole unless it skips most of what lies between its ends.
  auto extent = is_whole && inputs.tensors.empty() ? footprint_of(tensor) : std::nullopt;
  if (extent && extent->range.size / 2 <= tensor.bytes()) return want(std::move(*extent), needs);
  needs.is_complete = needs.is_complete && !profile_of(tensor).is_network;
}

void NeedsFinder::want(Extent extent, NetworkNeeds& needs) {
  auto known = sources_.find(extent.source);
  if (known == sources_.end()) {
    const KnownSource source{sources_.size(), profile_of(*extent.source, extent.range)};
    known = sources_.emplace(extent.source, source).first;
  }
  // Beneath a source that is read in order, such as a compressed member, there may be a network.
  if (known->second.profile.in_order) needs.is_complete = false;
  if (!known->second.profile.is_network) return;
  needs.bytes += extent.range.size;
  needs.wanted.push_back({std::move(extent), groups_[needs.part.group].name});
}

void NeedsFinder::sort_by_place(std::vector<NetworkNeeds>& all) const {
  using Place = std::pair<std::size_t, std::uint64_t>;
  std::ranges::stable_sort(all, {}, [&](const NetworkNeeds& needs) {
    if (needs.wanted.empty()) return Place();
    const Extent& first = needs.wanted.front().extent;
    return Place(sources_.at(first.source).rank, first.range.offset);
  });
}

}  // namespace tensorkeep
