#include "formats/weight_layout.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Sizes from a file may have a product that passes 64 bits.
bool has_elements(const Shape& grid, std::uint64_t count) {
  for (const std::uint64_t size : grid) {
    if (size == 0) return count == 0;
    if (count % size != 0) return false;
    count /= size;
  }
  return count == 1;
}

}  // namespace

void WeightLayout::add(const NamedTensor& part, const Shape& grid, Ratios ratios) {
  const Shape& stored = part.tensor.shape();
  const bool is_flat = stored.size() == 1 && has_elements(grid, stored.front());
  const auto is_empty = [](const auto& ratio) { return ratio && ratio->weights == 0; };
  if ((!is_flat && without_ones(stored) != without_ones(grid)) ||
      std::ranges::any_of(ratios, is_empty))
    return refuse_shape(part);
  parts_.push_back({part.name, stored, grid, std::move(ratios)});
}

void WeightLayout::add_codes(const NamedTensor& part, Ratio last) {
  if (shape_.empty()) return;
  Shape grid = shape_;
  if (last.weights == 0 || grid.back() % last.weights != 0) {
    return refuse(fmt::format("the rows of its part {} end inside a byte", quote(part.name)));
  }
  grid.back() = grid.back() / last.weights * last.stored;
  Ratios ratios(shape_.size(), Ratio());
  ratios.back() = last;
  add(part, grid, std::move(ratios));
}

void WeightLayout::add_blocks(const NamedTensor& part, const Shape& block) {
  if (part.tensor.type().elements() == 1) return add(part, {}, {});
  if (block.size() != shape_.size() || std::ranges::count(block, 0) > 0) return refuse_shape(part);
  Shape grid(shape_.size());
  Ratios ratios(shape_.size());
  for (std::size_t d = 0; d < shape_.size(); ++d) {
    grid[d] = divide_up(shape_[d], block[d]);
    if (grid[d] > 1) ratios[d] = {block[d], 1};
  }
  add(part, grid, std::move(ratios));
}

void WeightLayout::add_along(const NamedTensor& part, std::size_t axis) {
  Shape block = shape_;
  if (axis < block.size()) block[axis] = 1;
  add_blocks(part, block);
}

void WeightLayout::add_description(std::string name, std::function<Tensor(const Shape&)> describe) {
  descriptions_.push_back({.name = std::move(name), .describe = std::move(describe)});
}

void WeightLayout::refuse(std::string cause, std::optional<std::size_t> dimension) {
  refusals_.push_back({std::move(cause), dimension});
}

void WeightLayout::refuse_shape(const NamedTensor& part) {
  refuse(fmt::format("the shape {} of its part {} does not fit its own, {}",
                     format_shape(part.tensor.shape()), quote(part.name), format_shape(shape_)));
}

PartSplit WeightLayout::split_of(const Gridded& part, std::size_t dimension) {
  PartSplit split{part.name};
  if (dimension >= part.ratios.size()) return split;
  const std::optional<Ratio>& ratio = part.ratios[dimension];
  if (!ratio) return split;
  std::size_t place = dimension;
  if (part.stored != part.grid) {
    if (part.grid[dimension] > 1 && without_ones(part.stored) == without_ones(part.grid)) {
      // The two have the same dimensions of other sizes than 1, in the same order.
      auto before = std::ranges::count_if(std::span(part.grid).first(dimension),
                                          [](std::uint64_t size) { return size != 1; });
      place = 0;
      while (part.stored[place] == 1 || before-- > 0) ++place;
    } else if (part.stored.size() == 1) {
      split.view = part.grid;
    } else {
      fail(ErrorCode::unsupported, "its part {} has no dimension {} to cut. Replicate the weight",
           quote(part.name), dimension);
    }
  }
  split.axis = {place, ratio->weights, ratio->stored};
  return split;
}

std::vector<PartSplit> WeightLayout::split(std::size_t dimension) const {
  const auto fail_cut = [&](std::string_view cause) {
    fail(ErrorCode::unsupported,
         "it cannot be cut along dimension {}, as {}. Replicate it, or split the float model",
         dimension, cause);
  };
  for (const Refusal& refusal : refusals_) {
    if (refusal.dimension.value_or(dimension) == dimension) fail_cut(refusal.cause);
  }
  std::vector<PartSplit> splits = descriptions_;
  std::map<std::string_view, const Gridded*> listed;
  for (const Gridded& part : parts_) {
    const auto [first, is_new] = listed.emplace(part.name, &part);
    if (is_new) splits.push_back(split_of(part, dimension));
    if (*first->second != part)
      fail_cut(fmt::format("its part {} is read in two ways", quote(part.name)));
  }
  return splits;
}

}  // namespace tensorkeep
