#include "transforms/views/packed_tiles.hpp"

#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t scale_tile_bytes = scale_tile_rows * scale_tile_columns;

class UntiledScales final : public Tensor::Impl {
 public:
  UntiledScales(TensorType type, Tensor tiles) : Impl(std::move(type)), tiles_(std::move(tiles)) {}

  void read(const Box& box, std::span<std::byte> out) const override {
    if (out.empty()) return;
    const std::uint64_t across = divide_up(type().shape[1], scale_tile_columns);
    const std::uint64_t first_tile = box.start[1] / scale_tile_columns;
    const std::uint64_t end_column = box.start[1] + box.size[1];
    const Scratch band((divide_up(end_column, scale_tile_columns) - first_tile) * scale_tile_bytes);
    std::byte* next = out.data();
    for (std::uint64_t row = box.start[0]; row < box.start[0] + box.size[0]; ++row) {
      if (row == box.start[0] || row % scale_tile_rows == 0)
        tiles_.read_bytes((row / scale_tile_rows * across + first_tile) * scale_tile_bytes,
                          band.span());
      const std::byte* own =
          band.data() + (row % 32 * 4 + row % scale_tile_rows / 32) * scale_tile_columns;
      for (std::uint64_t column = box.start[1]; column < end_column; ++column)
        *next++ = own[(column / scale_tile_columns - first_tile) * scale_tile_bytes +
                      column % scale_tile_columns];
    }
  }

  TensorInputs inputs() const override { return TensorInputs::whole_of(tiles_); }

 private:
  Tensor tiles_;
};

}  // namespace

Shape scale_tiles_of(const Shape& matrix) {
  return {divide_up(matrix[0], scale_tile_rows), divide_up(matrix[1], scale_tile_columns),
          scale_tile_bytes};
}

Tensor untiled_scales(TensorType type, Tensor tiles) {
  return Tensor(std::make_shared<UntiledScales>(std::move(type), std::move(tiles)));
}

}  // namespace tensorkeep
