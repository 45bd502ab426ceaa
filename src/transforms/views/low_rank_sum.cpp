#include "transforms/views/low_rank_sum.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/low_rank.hpp"
#include "tensorkeep/transfer.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"
#include "transforms/views/read_within.hpp"
#include "transforms/views/unrounded.hpp"
#include "transforms/views/weighted_sum.hpp"

namespace tensorkeep {
namespace {

using Products = std::shared_ptr<const std::vector<Product>>;

// A block is widened, added to and rounded while it is in the core's cache.
constexpr std::uint64_t block_rows = 48;
constexpr std::uint64_t block_columns = 512;
constexpr std::uint64_t block_stride = block_columns + product_margin;

/// A part of the matrix.
struct Area {
  Range rows;
  Range columns;
};

Range shared_by(Range left, Range right) {
  const std::uint64_t start = std::max(left.offset, right.offset);
  const std::uint64_t end = std::min(left.exclusive_end(), right.exclusive_end());
  return {start, std::max(start, end) - start};
}

Area part_within(const Area& area, const Product& product) {
  return {shared_by(area.rows, {product.first_row, product.factors->rows()}),
          shared_by(area.columns, {product.first_column, product.factors->columns()})};
}

/// Adds the products to the areas of one read, and keeps the factors that those need.
class ProductAdder {
 public:
  ProductAdder(const std::vector<Product>& products, DType from, DType to)
      : products_(products), from_(from), to_(to) {}

  /// `in` and `out` start at the area, with `stride` elements between rows. They may be the same.
  void add(const Area& area, const std::byte* in, std::byte* out, std::uint64_t stride) {
    choose(area);
    const std::uint64_t in_size = dtype_bits(from_) / 8;
    const std::uint64_t out_size = dtype_bits(to_) / 8;
    const auto line = [&](std::uint64_t row) {
      return sums_.data() + row * block_stride * sizeof(float);
    };
    for (std::uint64_t top = 0; top < area.rows.size; top += block_rows) {
      const std::uint64_t rows = std::min(block_rows, area.rows.size - top);
      for (std::uint64_t left = 0; left < area.columns.size; left += block_columns) {
        const std::uint64_t columns = std::min(block_columns, area.columns.size - left);
        const std::uint64_t first = top * stride + left;
        for (std::uint64_t row = 0; row < rows; ++row)
          cast_elements(from_, in + (first + row * stride) * in_size, DType::f32, line(row),
                        columns);
        add_to_block({{area.rows.offset + top, rows}, {area.columns.offset + left, columns}});
        for (std::uint64_t row = 0; row < rows && has_narrow_range(to_); ++row)
          check_range(line(row), columns);
        for (std::uint64_t row = 0; row < rows; ++row)
          cast_elements(DType::f32, line(row), to_, out + (first + row * stride) * out_size,
                        columns);
      }
    }
  }

 private:
  static bool has_narrow_range(DType dtype) { return dtype == DType::f16 || is_float8(dtype); }

  void check_range(const std::byte* sums, std::uint64_t count) const {
    CastLosses losses;
    count_losses(DType::f32, sums, to_, count, losses);
    if (losses.overflowed == 0) return;
    fail(ErrorCode::unsupported,
         "with the adapter, this weight has values that are too large for {}. Check the adapter's "
         "scale, or choose a dtype such as BF16",
         dtype_name(to_));
  }

  void choose(const Area& area) {
    decltype(chosen_) chosen;
    for (const Product& product : products_) {
      const Area part = part_within(area, product);
      if (part.rows.size > 0 && part.columns.size > 0)
        chosen.emplace_back(&product, product.factors->load());
    }
    chosen_ = std::move(chosen);
  }

  void add_to_block(const Area& block) {
    auto* const sums = reinterpret_cast<float*>(sums_.data());
    for (const auto& [product, loaded] : chosen_) {
      const auto [rows, columns] = part_within(block, *product);
      if (rows.size == 0 || columns.size == 0) continue;
      const std::uint64_t rank = product->factors->rank();
      add_product({.up = loaded->up.data() + (rows.offset - product->first_row) * rank,
                   .down = loaded->down.data() + (columns.offset - product->first_column),
                   .down_stride = loaded->down_stride,
                   .sums = sums + (rows.offset - block.rows.offset) * block_stride +
                           (columns.offset - block.columns.offset),
                   .sums_stride = block_stride,
                   .rows = rows.size,
                   .columns = columns.size,
                   .rank = rank,
                   .scale = product->scale});
    }
  }

  const std::vector<Product>& products_;
  DType from_;
  DType to_;
  std::vector<std::pair<const Product*, std::shared_ptr<const LoadedFactors>>> chosen_;
  Scratch sums_{block_rows * block_stride * sizeof(float)};
};

class LowRankSum final : public Tensor::Impl {
 public:
  LowRankSum(DType dtype, Tensor input, std::size_t row_dimensions, Products products)
      : Impl({dtype, input.shape()}),
        input_(std::move(input)),
        row_dimensions_(static_cast<std::ptrdiff_t>(row_dimensions)),
        products_(std::move(products)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    produce(box, 0, out, [&](std::uint64_t first, std::span<std::byte> values) {
      read_within(input_, box, first, values);
    });
  }

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    produce(Box::whole(type().shape), first, out,
            [&](std::uint64_t start, std::span<std::byte> values) {
              input_.read_bytes(start * in_size(), values);
            });
  }

  // The factors are small and are kept, so they have no say in how reads are scheduled.
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  std::uint64_t in_size() const { return dtype_bits(input_.dtype()) / 8; }
  std::uint64_t out_size() const { return dtype_bits(type().dtype) / 8; }

  /// Fills `out` with the run that starts at `first` within `frame`. The input is read a tile at a
  /// time, as a disk or a network wants it, and straight into `out` where its elements fit there.
  template <class ReadInput>
  void produce(const Box& frame, std::uint64_t first, std::span<std::byte> out,
               const ReadInput& read_input) const {
    const std::uint64_t count = out.size() / out_size();
    const std::uint64_t step = std::min(count, tile_bytes / in_size());
    std::optional<Scratch> scratch;
    if (in_size() != out_size()) scratch.emplace(step * in_size());
    ProductAdder adder(*products_, input_.dtype(), type().dtype);
    for (std::uint64_t done = 0; done < count; done += step) {
      const std::uint64_t taken = std::min(step, count - done);
      std::byte* to = out.data() + done * out_size();
      std::byte* from = scratch ? scratch->data() : to;
      read_input(first + done, {from, taken * in_size()});
      for_each_box_within(frame, first + done, taken, [&](const Box& box) {
        add_to_box(adder, box, from, to);
        from += element_count(box.size) * in_size();
        to += element_count(box.size) * out_size();
      });
    }
  }

  void add_to_box(ProductAdder& adder, const Box& box, const std::byte* in, std::byte* out) const {
    const auto front = [&](const Shape& all) {
      return Shape(all.begin(), all.begin() + row_dimensions_);
    };
    const auto back = [&](const Shape& all) {
      return Shape(all.begin() + row_dimensions_, all.end());
    };
    const Box columns{back(box.start), back(box.size)};
    const std::uint64_t width = element_count(columns.size);
    std::uint64_t top = 0;
    const auto add_rows = [&](std::uint64_t first_row, std::uint64_t rows) {
      std::uint64_t at = top * width;
      for_each_run(back(type().shape), columns, [&](std::uint64_t first, std::uint64_t count) {
        adder.add({{first_row, rows}, {first, count}}, in + at * in_size(), out + at * out_size(),
                  width);
        at += count;
      });
      top += rows;
    };
    for_each_run(front(type().shape), {front(box.start), front(box.size)}, add_rows);
  }

  Tensor input_;
  std::ptrdiff_t row_dimensions_;
  Products products_;
};

}  // namespace

Tensor low_rank_sum(const Tensor& floats, std::size_t row_dimensions,
                    std::vector<Product> products) {
  const Tensor input = exact_values(floats);
  const Products shared = std::make_shared<std::vector<Product>>(std::move(products));
  return unrounded(floats.dtype(), [=](DType dtype) {
    check_castable(dtype);
    return Tensor(std::make_shared<LowRankSum>(dtype, input, row_dimensions, shared));
  });
}

}  // namespace tensorkeep
