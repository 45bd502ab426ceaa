#include "formats/tflite/sparse.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/io/read_text.hpp"

namespace tensorkeep::tflite {
namespace {

[[noreturn]] void fail_sparse(std::string_view what) {
  fail(ErrorCode::corrupt,
       "it is sparse, and its {} do not fit its shape. Download or export it again", what);
}

/// Unsigned numbers in the file.
struct IndexList {
  Range range;
  std::uint64_t width = 1;

  std::uint64_t size() const { return range.size / width; }
};

/// One step of the walk over a tensor: along a dimension's blocks, or inside a block.
struct Level {
  std::uint64_t size = 0;
  /// In elements of the dense tensor.
  std::uint64_t stride = 0;
  bool is_dense = true;
  /// As the row pointers and the columns of a CSR matrix.
  IndexList segments;
  IndexList indices;
};

IndexList index_list(const Table& level, Slot type_slot) {
  const unsigned type = level.number<std::uint8_t>(type_slot);
  if (type < 1 || type > 3) fail_sparse("indices");
  const std::uint64_t width = 8U >> type;  // int32, uint16, uint8
  return {level.required(type_slot + 1).array(0, width), width};
}

/// The tensor's dimensions counted in blocks, and then those of a block.
std::vector<Level> blocked_axes(const Shape& shape, const Shape& block_map, const Shape& order,
                                const Tables& stored) {
  std::vector<Level> axes(order.size());
  std::uint64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0; stride = checked_mul(stride, shape[d]))
    axes[d] = {shape[d], stride};
  for (std::size_t at = shape.size(); at < order.size(); ++at) {
    const auto size = stored.at(at).number<std::uint32_t>(LevelSlot::dense_size);
    if (order[at] < shape.size()) fail_sparse("blocks");
    const std::uint64_t d = block_map[order[at] - shape.size()];
    if (d >= shape.size() || std::ranges::count(block_map, d) > 1 || size == 0 ||
        shape[d] % size != 0)
      fail_sparse("blocks");
    axes[order[at]] = {size, axes[d].stride};
    axes[d] = {shape[d] / size, axes[d].stride * size};
  }
  return axes;
}

std::vector<Level> levels_of(const Shape& shape, const Table& sparsity) {
  const Shape order = sparsity.shape(SparsitySlot::traversal_order);
  const Shape block_map = sparsity.shape(SparsitySlot::block_map);
  const Tables stored = sparsity.tables(SparsitySlot::levels);
  Shape all(shape.size() + block_map.size());
  std::iota(all.begin(), all.end(), 0);
  if (stored.size() != all.size() || !std::ranges::is_permutation(order, all))
    fail_sparse("dimensions");
  const std::vector<Level> axes = blocked_axes(shape, block_map, order, stored);
  std::vector<Level> levels;
  for (std::size_t at = 0; at < order.size(); ++at) {
    const Table table = stored.at(at);
    Level& level = levels.emplace_back(axes[order[at]]);
    const unsigned format = table.number<std::uint8_t>(LevelSlot::format);
    if (format > 1)
      fail(ErrorCode::unsupported, "its sparse format {} is unknown. Export it dense", format);
    level.is_dense = format == 0;
    if (!level.is_dense) {
      level.segments = index_list(table, LevelSlot::segments);
      level.indices = index_list(table, LevelSlot::indices);
    } else if (table.number<std::uint32_t>(LevelSlot::dense_size) != level.size) {
      fail_sparse("dimensions");
    }
  }
  return levels;
}

std::uint64_t count_values(const std::vector<Level>& levels) {
  std::uint64_t count = 1;
  for (const Level& level : levels) {
    if (!level.is_dense && level.segments.size() != checked_add<std::uint64_t>(count, 1))
      fail_sparse("segments");
    count = level.is_dense ? checked_mul(count, level.size) : level.indices.size();
  }
  return count;
}

/// Puts stored values in their places.
class Scatter {
 public:
  Scatter(const std::vector<Level>& levels, const Source& source, const Tensor& values,
          std::span<std::byte> out)
      : levels_(levels),
        width_(dtype_bits(values.dtype()) / 8),
        values_(values.bytes()),
        out_(out) {
    values.read_bytes(0, values_);
    for (const Level& level : levels) {
      const auto& ends = segments_.emplace_back(load(source, level.segments));
      const auto& indices = indices_.emplace_back(load(source, level.indices));
      if (level.is_dense) continue;
      if (ends.front() != 0 || ends.back() != indices.size() || !std::ranges::is_sorted(ends))
        fail_sparse("segments");
      if (std::ranges::any_of(indices, [&](std::uint32_t index) { return index >= level.size; }))
        fail_sparse("indices");
    }
  }

  /// `node` counts the entries of the level above, and `place` is the first element below it.
  void visit(std::size_t depth, std::uint64_t node, std::uint64_t place) {
    if (depth == levels_.size()) {
      std::memcpy(&out_[place * width_], &values_[node * width_], width_);
    } else if (const Level& level = levels_[depth]; level.is_dense) {
      for (std::uint64_t at = 0; at < level.size; ++at)
        visit(depth + 1, node * level.size + at, place + at * level.stride);
    } else {
      for (std::uint64_t at = segments_[depth][node]; at < segments_[depth][node + 1]; ++at)
        visit(depth + 1, at, place + indices_[depth][at] * level.stride);
    }
  }

 private:
  static std::vector<std::uint32_t> load(const Source& source, const IndexList& list) {
    const std::string bytes = peek(source, list.range.offset, list.range.size);
    std::vector<std::uint32_t> numbers(list.size());
    for (std::size_t at = 0; at < numbers.size(); ++at)
      std::memcpy(&numbers[at], &bytes[at * list.width], list.width);
    return numbers;
  }

  const std::vector<Level>& levels_;
  std::size_t width_;
  std::vector<std::byte> values_;
  std::span<std::byte> out_;
  std::vector<std::vector<std::uint32_t>> segments_;
  std::vector<std::vector<std::uint32_t>> indices_;
};

}  // namespace

Tensor densified(const TensorType& type, const Table& sparsity, const SourcePtr& source,
                 std::shared_ptr<DecodeCache> cache,
                 const std::function<Tensor(std::uint64_t)>& values) {
  std::vector<Level> levels = levels_of(type.shape, sparsity);
  const std::uint64_t count = count_values(levels);
  // This also bounds the memory for indices by the tensor's size.
  for (const Level& level : levels) {
    if (level.indices.size() > type.elements()) fail_sparse("indices");
  }
  return filled_tensor(
      type, std::move(cache),
      [levels = std::move(levels), source, stored = values(count)](std::span<std::byte> out) {
        std::ranges::fill(out, std::byte{0});
        Scatter(levels, *source, stored, out).visit(0, 0, 0);
      });
}

}  // namespace tensorkeep::tflite
