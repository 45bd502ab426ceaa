#include "formats/coreml/decoding.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::coreml {
namespace {

[[noreturn]] void fail_shapes(const Shape& part, const Shape& codes) {
  fail(ErrorCode::corrupt, "its part of shape {} does not fit its codes of shape {}",
       format_shape(part), format_shape(codes));
}

/// How many codes share a cell of `grid`, along each dimension.
Shape block_of(const Shape& codes, const Shape& grid) {
  if (grid.size() != codes.size() || codes.empty()) fail_shapes(grid, codes);
  Shape block(codes.size());
  for (std::size_t d = 0; d < codes.size(); ++d) {
    if (grid[d] == 0 || codes[d] % grid[d] != 0) fail_shapes(grid, codes);
    block[d] = codes[d] / grid[d];
  }
  return block;
}

/// `numbers` in the shape `grid`, which they have already unless they are one number.
Tensor spread(const Tensor& numbers, const Shape& grid, const std::shared_ptr<DecodeCache>& cache) {
  if (numbers.shape() == grid) return numbers;
  if (numbers.type().elements() != 1) fail_shapes(numbers.shape(), grid);
  const TensorType type{numbers.dtype(), grid};
  return decoded_tensor(type, cache, [=] {
    Buffer element = allocate(numbers.bytes());
    numbers.read_bytes(0, element.span);
    return strided_tensor(type, {memory_source(Bytes::of(std::move(element))), 0,
                                 std::vector<std::int64_t>(grid.size())});
  });
}

class LookedUpTensor final : public Tensor::Impl {
 public:
  /// `tables` are F32. `block` counts values, and `vector` is how many of them one index gives.
  LookedUpTensor(Shape shape, Tensor indices, Tensor tables, Shape block, Shape vector)
      : Impl({DType::f32, std::move(shape)}),
        indices_(std::move(indices)),
        tables_(std::move(tables)),
        block_(std::move(block)),
        vector_(std::move(vector)),
        inputs_{indices_, tables_} {}

  void read(const Box& box, std::span<std::byte> out) const override {
    const Box index_box = cells_of(box, vector_, indices_);
    const Box table_box = cells_of(box, block_, tables_);
    const auto indices = read_box<std::uint8_t>(indices_, index_box);
    const auto tables = read_box<float>(tables_, table_box);
    const std::size_t last = block_.size() - 1;
    const std::uint64_t entries = table_box.size[last + 1];
    const std::uint64_t length = table_box.size[last + 2];
    if (const std::uint64_t highest = std::ranges::max(indices); highest >= entries) {
      fail_damaged("it has the index {} into a table of {}", highest, entries);
    }
    Shape at = box.start;
    for (std::byte* next = out.data(); next != out.data() + out.size();) {
      std::uint64_t index = 0;
      std::uint64_t table = 0;
      std::uint64_t within = 0;
      for (std::size_t d = 0; d <= last; ++d) {
        index = index * index_box.size[d] + at[d] / vector_[d] - index_box.start[d];
        table = table * table_box.size[d] + at[d] / block_[d] - table_box.start[d];
        within += at[d] % vector_[d];
      }
      // A run of values that share a table, and have an index each.
      const std::uint64_t run = vector_[last] > 1
                                    ? 1
                                    : std::min(block_[last] - at[last] % block_[last],
                                               box.start[last] + box.size[last] - at[last]);
      const float* values = &tables[table * entries * length + within];
      for (std::uint64_t step = 0; step < run; ++step, next += sizeof(float))
        std::memcpy(next, &values[indices[index + step] * length], sizeof(float));
      at[last] += run;
      for (std::size_t d = last; d > 0 && at[d] == box.start[d] + box.size[d]; ++at[--d])
        at[d] = box.start[d];
    }
  }
  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::in_step);
  }

 private:
  /// What `box` needs of `part`, whose leading dimensions have an index for each `cell` of values.
  static Box cells_of(const Box& box, const Shape& cell, const Tensor& part) {
    Box cells = Box::whole(part.shape());
    for (std::size_t d = 0; d < cell.size(); ++d) {
      cells.start[d] = box.start[d] / cell[d];
      cells.size[d] = divide_up(box.start[d] + box.size[d], cell[d]) - cells.start[d];
    }
    return cells;
  }

  template <class T>
  static std::vector<T> read_box(const Tensor& part, const Box& box) {
    return crop(part, box).template values<T>();
  }

  Tensor indices_;
  Tensor tables_;
  Shape block_;
  Shape vector_;
  std::array<Tensor, 2> inputs_;
};

void expect_bytes(const Tensor& part) {
  if (part.dtype() != DType::u8)
    fail(ErrorCode::corrupt, "its indices or its mask are {}", dtype_name(part.dtype()));
}

void fill_unmasked(const Tensor& values, const Tensor& mask, std::span<std::byte> out) {
  const auto flags = mask.values<std::uint8_t>();
  const std::uint64_t count = values.type().elements();
  if (static_cast<std::uint64_t>(std::ranges::count(flags, 0)) + count != flags.size()) {
    fail(ErrorCode::corrupt, "its mask does not have {} ones, one for each value. Save it again",
         with_commas(count));
  }
  // The values are read to the front, and moved to their places from the last on.
  values.read_bytes(0, out.first(values.bytes()));
  const std::size_t width = dtype_bits(values.dtype()) / 8;
  for (std::size_t at = flags.size(), left = count; at-- > 0;) {
    if (flags[at] != 0) {
      std::memmove(&out[at * width], &out[--left * width], width);
    } else {
      std::memset(&out[at * width], 0, width);
    }
  }
}

}  // namespace

Decode scaled(const Tensor& codes, const Tensor& scales, const std::optional<Tensor>& zeros,
              const std::optional<Tensor>& biases, const std::shared_ptr<DecodeCache>& cache) {
  Shape grid = scales.shape();
  for (const auto& other : {zeros, biases}) {
    if (other && element_count(grid) == 1) grid = other->shape();
  }
  Scaling scaling{spread(scales, grid, cache), block_of(codes.shape(), grid)};
  if (zeros) scaling.zeros = spread(*zeros, grid, cache);
  if (biases) scaling.biases = spread(*biases, grid, cache);
  return [=](DType dtype) { return packed_tensor({dtype, codes.shape()}, {codes}, scaling); };
}

Tensor along_axis(const Tensor& numbers, const Shape& shape, std::size_t axis) {
  Shape grid(shape.size(), 1);
  if (const std::uint64_t count = numbers.type().elements(); count != 1) {
    if (axis >= shape.size() || shape[axis] != count) fail_shapes(numbers.shape(), shape);
    grid[axis] = count;
  }
  return reinterpret(numbers, {numbers.dtype(), grid});
}

Decode looked_up(const Tensor& indices, const Tensor& tables, std::size_t vector_axis) {
  expect_bytes(indices);
  Shape shape = indices.shape();
  Shape grid = tables.shape();
  if (grid.size() != shape.size() + 2 || vector_axis >= shape.size() || tables.bytes() == 0)
    fail_shapes(grid, shape);
  Shape vector(shape.size(), 1);
  vector[vector_axis] = grid.back();
  grid.resize(shape.size());
  Shape block = block_of(shape, grid);
  shape[vector_axis] = checked_mul(shape[vector_axis], vector[vector_axis]);
  block[vector_axis] *= vector[vector_axis];
  const Tensor values(
      std::make_shared<LookedUpTensor>(shape, indices, as_floats(tables), block, vector));
  return [=](DType dtype) { return cast(values, dtype); };
}

Tensor single_table(const Tensor& entries, std::size_t rank) {
  Shape shape(rank + 2, 1);
  shape[rank] = entries.type().elements();
  return reinterpret(entries, {entries.dtype(), shape});
}

Decode unmasked(const Tensor& values, const Tensor& mask, std::shared_ptr<DecodeCache> cache) {
  expect_bytes(mask);
  if (!is_wide_float(values.dtype()))
    fail(ErrorCode::unsupported, "its values are {}, and not floats", dtype_name(values.dtype()));
  const Tensor dense =
      filled_tensor({values.dtype(), mask.shape()}, std::move(cache),
                    [=](std::span<std::byte> out) { fill_unmasked(values, mask, out); });
  return [=](DType dtype) { return cast(dense, dtype); };
}

WeightLayout scaled_layout(const NamedTensor& codes, const std::vector<NamedTensor>& numbers,
                           std::optional<std::size_t> axis) {
  WeightLayout layout(codes.tensor.shape());
  layout.add_codes(codes);
  for (const NamedTensor& part : numbers) {
    if (axis || part.tensor.type().elements() == 1) {
      layout.add_along(part, axis.value_or(0));
    } else {
      layout.add_blocks(part, block_of(layout.shape(), part.tensor.shape()));
    }
  }
  return layout;
}

WeightLayout table_layout(const NamedTensor& indices, const NamedTensor& tables,
                          std::size_t vector_axis) {
  const Shape& grid = tables.tensor.shape();
  Shape shape = indices.tensor.shape();
  shape[vector_axis] *= grid.back();
  WeightLayout::Ratios of_indices(shape.size(), WeightLayout::Ratio());
  of_indices[vector_axis] = {grid.back(), 1};
  WeightLayout::Ratios of_tables(shape.size());
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (grid[d] > 1) of_tables[d] = {shape[d] / grid[d], 1};
  }
  WeightLayout layout(shape);
  layout.add(indices, indices.tensor.shape(), std::move(of_indices));
  layout.add(tables, grid, std::move(of_tables));
  return layout;
}

void add_decoding(Collector& out, const std::string& name, const std::function<Decoding()>& plan) {
  try {
    auto [scheme, parts, dtype, decode, layout] = plan();
    TensorType type{dtype, decode(DType::f32).shape()};
    if (!is_wide_float(dtype))
      fail(ErrorCode::unsupported, "it stands for {}, and not for floats", dtype_name(dtype));
    out.add_quantized(std::move(scheme), std::move(parts), std::move(type), std::move(decode),
                      std::move(layout));
    out.checkpoint().quantized.back().name = as_utf8(name);
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    std::optional<Error>& fault = out.checkpoint().quantization_fault;
    if (fault) return;
    fault =
        make_error(error.code(), "it cannot be dequantized, but can be taken as it is stored: {}",
                   error.cause());
    fault->in_tensor(name);
  }
}

}  // namespace tensorkeep::coreml
