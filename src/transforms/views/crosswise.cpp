#include "transforms/views/crosswise.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/kernels/strided_copy.hpp"
#include "tensorkeep/transfer.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/bands.hpp"
#include "transforms/views/long_reads.hpp"
#include "transforms/views/overlap.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t crosswise_band_bytes = 32 * mib;
// A band of this many rows takes a page from each stored row, and more would gain nothing.
constexpr std::uint64_t most_band_rows = 2048;
// Casts and sums pass a box of this size on whole.
constexpr std::uint64_t upright_block_bytes = mib;
// A tile has enough rows of this length by itself.
constexpr std::uint64_t longest_short_row = 512;
// Reading this much costs about as much as beginning a read.
constexpr std::uint64_t longest_whole_row = 4 * kib;

/// Reads a box in blocks that have all its rows.
class UprightBlocks final : public Tensor::Impl {
 public:
  explicit UprightBlocks(Tensor input) : Impl(input.type()), input_(std::move(input)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    const std::uint64_t columns = box.size.back();
    const std::uint64_t step =
        std::max<std::uint64_t>(1, upright_block_bytes / (out.size() / columns));
    Box block = box;
    for (std::uint64_t done = 0; done < columns; done += step) {
      poll_in_long_read();
      block.start.back() = box.start.back() + done;
      block.size.back() = std::min(step, columns - done);
      read_overlap({block.start, crop(input_, block)}, box, out);
    }
  }
  TensorInputs inputs() const override { return TensorInputs::whole_of(input_); }

 private:
  Tensor input_;
};

class CrosswiseTensor final : public Tensor::Impl {
 public:
  CrosswiseTensor(Tensor input, Tensor bands)
      : Impl(input.type()), input_(std::move(input)), bands_(std::move(bands)) {}

  void read(const Box& box, std::span<std::byte> out) const override { input_.read(box, out); }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    bands_.read_bytes(first * (dtype_bits(type().dtype) / 8), out);
  }
  std::optional<StridedLayout> layout() const override { return input_.layout(); }
  TensorInputs inputs() const override { return TensorInputs::whole_of(input_); }

 private:
  Tensor input_;
  Tensor bands_;
};

class WholeRows final : public Tensor::Impl {
 public:
  explicit WholeRows(Tensor input) : Impl(input.type()), input_(std::move(input)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    // A row is all from the last dimension that the box cuts.
    const Shape& shape = type().shape;
    std::size_t cut = shape.size() - 1;
    while (cut > 0 && box.size[cut] == shape[cut]) --cut;
    const std::uint64_t element = dtype_bits(type().dtype) / 8;
    const auto unit = static_cast<std::uint64_t>(dense_strides(shape, element)[cut]);
    const std::uint64_t row = shape[cut] * unit;
    const std::uint64_t wanted = box.size[cut] * unit;
    if (row > longest_whole_row || wanted == out.size()) return input_.read(box, out);

    Box hull = box;
    hull.start[cut] = 0;
    hull.size[cut] = shape[cut];
    const std::uint64_t rows = out.size() / wanted;
    const std::uint64_t step = std::min(rows, upright_block_bytes / row);
    const Scratch scratch(step * row);
    const auto read_rows = [&](Box part) {
      for (std::size_t d = 0; d < cut; ++d) part.start[d] += hull.start[d];
      const std::uint64_t count = element_count(part.size) * element / row;
      read(part, scratch.span().first(count * row));
      const CopyPlan plan =
          plan_gather(Shape{count, wanted / element},
                      dense_strides(Shape{count, row / element}, element), element);
      strided_copy(scratch.data() + box.start[cut] * unit, out.data(), plan.axes, plan.block);
      out = out.subspan(count * wanted);
    };
    for (std::uint64_t done = 0; done < rows; done += step) {
      for_each_box(hull.size, done * row / element, std::min(step, rows - done) * row / element,
                   read_rows);
    }
  }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    input_.read_bytes(first * (dtype_bits(type().dtype) / 8), out);
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  Tensor input_;
};

}  // namespace

Tensor read_in_whole_rows(const Tensor& tensor) {
  if (tensor.decoder()) return view_unrounded(tensor, read_in_whole_rows);
  if (tensor.shape().size() < 2 || tensor.bytes() <= longest_whole_row || tensor.layout() ||
      dtype_bits(tensor.dtype()) < 8)
    return tensor;
  return Tensor(std::make_shared<WholeRows>(tensor));
}

Tensor read_crosswise(const Tensor& tensor, const std::shared_ptr<DecodeCache>& cache) {
  if (tensor.decoder()) {
    return view_unrounded(tensor,
                          [cache](const Tensor& values) { return read_crosswise(values, cache); });
  }
  Shape band = tensor.shape();
  if (tensor.bytes() <= tile_bytes || band.back() <= longest_short_row || tensor.extent() ||
      dtype_bits(tensor.dtype()) < 8)
    return tensor;
  const std::uint64_t row_bytes = band.back() * (dtype_bits(tensor.dtype()) / 8);
  std::uint64_t rows = std::min(most_band_rows, crosswise_band_bytes / row_bytes);
  if (rows < 2 || row_bytes == tensor.bytes()) return tensor;
  for (std::size_t d = band.size() - 1; d-- > 0; rows /= band[d])
    band[d] = std::clamp<std::uint64_t>(rows, 1, band[d]);
  const Tensor blocks(std::make_shared<UprightBlocks>(tensor));
  return Tensor(std::make_shared<CrosswiseTensor>(tensor, in_bands(blocks, band, cache)));
}

}  // namespace tensorkeep
