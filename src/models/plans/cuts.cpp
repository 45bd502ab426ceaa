#include "models/plans/cuts.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

Range part_of(const Section& section, std::uint64_t size, unsigned rank, unsigned world_size) {
  if (section.heads == 0) {
    if (size % world_size == 0) return {size / world_size * rank, size / world_size};
    fail(ErrorCode::invalid_argument,
         "a size of {} cannot be split evenly among {} ranks. Use another number of ranks, or the "
         "split \"chunk\"",
         size, world_size);
  }
  if (size % section.heads != 0) {
    fail(ErrorCode::invalid_argument,
         "a size of {} is not made of {} heads. Check the plan, or the config", size,
         section.heads);
  }
  const std::uint64_t head = size / section.heads;
  if (section.heads % world_size == 0) return {size / world_size * rank, size / world_size};
  if (section.shares_heads && world_size % section.heads == 0)
    return {rank / (world_size / section.heads) * head, head};
  fail(ErrorCode::invalid_argument,
       "its {} heads cannot be split among {} ranks. Use a number of ranks that divides them{}",
       section.heads, world_size, section.shares_heads ? ", or is a multiple of them" : "");
}

/// Empty unless every stage can stay within `limit`.
std::vector<unsigned> fill_stages(std::span<const std::uint64_t> layers,
                                  std::span<const std::uint64_t> fixed, std::uint64_t limit) {
  std::vector<unsigned> stages;
  for (unsigned stage = 0; stage < fixed.size(); ++stage) {
    const std::size_t first = stages.size();
    const std::size_t end = layers.size() - (fixed.size() - 1 - stage);
    for (std::uint64_t bytes = fixed[stage];
         stages.size() < end && fits(bytes, layers[stages.size()], limit);) {
      bytes += layers[stages.size()];
      stages.push_back(stage);
    }
    if (stages.size() == first) return {};
  }
  return stages.size() == layers.size() ? stages : std::vector<unsigned>();
}

}  // namespace

Cut cut_of(const Rule& rule, const Shape& shape, unsigned rank, unsigned world_size) {
  const auto dimensions = static_cast<std::int64_t>(shape.size());
  if (rule.dimension >= dimensions || rule.dimension < -dimensions) {
    fail(ErrorCode::invalid_argument, "its shape {} has no dimension {}. Narrow the pattern {}",
         format_shape(shape), rule.dimension, quote(rule.pattern));
  }
  const auto dimension = static_cast<std::size_t>((rule.dimension + dimensions) % dimensions);
  const std::uint64_t size = shape[dimension];
  Cut cut{dimension};
  if (rule.split == Rule::Split::chunk) {
    const std::uint64_t step = divide_up(size, world_size);
    const std::uint64_t start = std::min(size, step * rank);
    cut.ranges.push_back({start, std::min(step, size - start)});
    return cut;
  }
  const std::vector<Section> sections =
      rule.sections.empty() ? std::vector<Section>(1) : rule.sections;
  const auto size_of = [&](const Section& each) {
    return each.size > 0 ? each.size : size / sections.size();
  };
  std::uint64_t total = 0;
  for (const Section& section : sections) total = checked_add(total, size_of(section));
  if (total != size) {
    fail(ErrorCode::invalid_argument, "its {} sections add up to {}, and dimension {} of {} has {}",
         sections.size(), total, dimension, format_shape(shape), size);
  }
  std::uint64_t start = 0;
  for (const Section& section : sections) {
    const Range part = part_of(section, size_of(section), rank, world_size);
    cut.ranges.push_back({start + part.offset, part.size});
    start += size_of(section);
  }
  return cut;
}

std::vector<Box> boxes_of(const Cut& cut, const Shape& shape) {
  if (!cut.dimension) return {Box::whole(shape)};
  std::vector<Box> boxes(cut.ranges.size(), Box::whole(shape));
  for (std::size_t index = 0; index < boxes.size(); ++index) {
    boxes[index].start[*cut.dimension] = cut.ranges[index].offset;
    boxes[index].size[*cut.dimension] = cut.ranges[index].size;
  }
  return boxes;
}

Shape shape_of(const Cut& cut, Shape shape) {
  if (!cut.dimension) return shape;
  shape[*cut.dimension] = 0;
  for (const Range range : cut.ranges) shape[*cut.dimension] += range.size;
  return shape;
}

Tensor cut_out(const Tensor& tensor, const Cut& cut) {
  if (!cut.dimension) return tensor;
  if (tensor.decoder())
    return view_unrounded(tensor, [cut](const Tensor& values) { return cut_out(values, cut); });
  const Tensor whole = cut.view.empty() ? tensor : reinterpret(tensor, {tensor.dtype(), cut.view});
  std::uint64_t joined = 0;
  std::vector<Piece> pieces;
  for (const Box& box : boxes_of(cut, whole.shape())) {
    pieces.push_back({Shape(box.start.size()), crop(whole, box)});
    pieces.back().start[*cut.dimension] = std::exchange(joined, joined + box.size[*cut.dimension]);
  }
  Tensor part = assemble({tensor.dtype(), shape_of(cut, whole.shape())}, std::move(pieces));
  if (cut.view.empty()) return part;
  Shape flat(tensor.shape().size(), 1);
  flat.at(0) = part.type().elements();
  return reinterpret(part, {tensor.dtype(), flat});
}

std::vector<unsigned> balance_stages(std::span<const std::uint64_t> layers,
                                     std::span<const std::uint64_t> fixed) {
  std::uint64_t low = 0;
  std::uint64_t high = std::accumulate(layers.begin(), layers.end(), std::ranges::max(fixed),
                                       checked_add<std::uint64_t>);
  while (low < high) {
    const std::uint64_t middle = std::midpoint(low, high);
    if (fill_stages(layers, fixed, middle).empty()) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return fill_stages(layers, fixed, high);
}

}  // namespace tensorkeep
