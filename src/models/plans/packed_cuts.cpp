#include "models/plans/packed_cuts.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "models/plans/cuts.hpp"

namespace tensorkeep {
namespace {

Cut along_axis(const PartSplit& part, const Tensor& stored, const Shape& shape, const Cut& cut) {
  const PartSplit::Axis& axis = *part.axis;
  const std::uint64_t size = shape[*cut.dimension];
  const Shape& stored_shape = part.view.empty() ? stored.shape() : part.view;
  if (axis.dimension >= stored_shape.size()) return {};  // one scale, stored with fewer dimensions
  const auto place_of = [&](std::uint64_t index) {
    if (index == size) return stored_shape[axis.dimension];
    if (index % axis.weights == 0) return index / axis.weights * axis.stored;
    fail(ErrorCode::invalid_argument,
         "the split at {} of dimension {} falls inside a group of {} values that are quantized "
         "together. Use a number of ranks that leaves whole groups, or dequantize it",
         index, *cut.dimension, axis.weights);
  };
  Cut result{
      .dimension = axis.dimension, .view = part.view, .is_rewritten = part.replacement.has_value()};
  for (const Range range : cut.ranges) {
    const std::uint64_t start = place_of(range.offset);
    result.ranges.push_back({start, place_of(range.exclusive_end()) - start});
  }
  return result;
}

}  // namespace

std::optional<Cut> cut_of_part(const PartSplit& part, const Tensor& stored, const Shape& shape,
                               const Cut& cut) {
  if (part.is_dropped) return std::nullopt;
  if (part.describe) return Cut{.is_rewritten = true};
  return part.axis ? along_axis(part, stored, shape, cut) : Cut();
}

Tensor share_of_part(const PartSplit& part, const Tensor& stored, const Shape& shape,
                     const Cut& cut) {
  if (part.describe) return part.describe(shape_of(cut, shape));
  return part.axis
             ? cut_out(part.replacement.value_or(stored), along_axis(part, stored, shape, cut))
             : stored;
}

}  // namespace tensorkeep
