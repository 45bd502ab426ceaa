#include "transforms/views/bands.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/tensor/held_bytes.hpp"
#include "core/tensor/read_profile.hpp"
#include "tensorkeep/transfer.hpp"
#include "transforms/views/chunked_tensor.hpp"

namespace tensorkeep {
namespace {

// Two fit in the cache, so one is read while the other is used.
constexpr std::uint64_t band_bytes = 64 * mib;

class BandedTensor final : public Tensor::Impl {
 public:
  BandedTensor(Tensor input, Tensor bands)
      : Impl(input.type()), input_(std::move(input)), bands_(std::move(bands)) {}

  void read(const Box& box, std::span<std::byte> out) const override { input_.read(box, out); }
  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    const bool takes_bands = out.size() < bytes() && is_far();
    (takes_bands ? bands_ : input_).read_bytes(first * (dtype_bits(type().dtype) / 8), out);
  }
  std::optional<StridedLayout> layout() const override { return input_.layout(); }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }
  bool prepare() const override { return !is_far() || bands_.prepare(); }

 private:
  bool is_far() const { return profile_of(input_).reads_in_flight > 0 && !is_held(input_); }

  Tensor input_;
  Tensor bands_;
};

/// Whole rows are read as a run, as the last run of a tensor checks its archive's CRC.
void read_band(const Tensor& whole, const Box& box, std::span<std::byte> out) {
  const Shape& shape = whole.shape();
  if (out.empty() || shape.empty() ||
      !std::equal(shape.begin() + 1, shape.end(), box.size.begin() + 1))
    return whole.read(box, out);
  whole.read_bytes(whole.bytes() / shape[0] * box.start[0], out);
}

bool has_interleaved_rows(const Tensor& tensor) {
  const auto layout = tensor.layout();
  if (!layout || tensor.shape().at(0) == 1 || tensor.bytes() > layout->source->size()) return false;
  const std::uint64_t row_stride = magnitude(layout->strides[0]);
  for (std::size_t d = 1; d < layout->strides.size(); ++d) {
    if (tensor.shape()[d] > 1 && magnitude(layout->strides[d]) > row_stride) return row_stride > 0;
  }
  return false;
}

}  // namespace

Shape start_of(std::uint64_t number, const Shape& grid, Shape cell) {
  for (std::size_t d = grid.size(); d-- > 0; number /= grid[d]) cell[d] *= number % grid[d];
  return cell;
}

Shape inside(const Shape& shape, const Shape& start, Shape cell) {
  for (std::size_t d = 0; d < cell.size(); ++d)
    cell[d] = std::min(cell[d], shape[d] - std::min(shape[d], start[d]));
  return cell;
}

Tensor in_bands(const Tensor& whole, const Shape& band, const std::shared_ptr<DecodeCache>& cache) {
  const Shape grid = grid_of(whole.shape(), band);
  std::vector<Piece> pieces;
  for (std::uint64_t at = 0; at < element_count(grid); ++at) {
    const Shape start = start_of(at, grid, band);
    const Box box{start, inside(whole.shape(), start, band)};
    const auto fill = [whole, box](std::span<std::byte> out) { read_band(whole, box, out); };
    pieces.push_back({start, filled_tensor({whole.dtype(), box.size}, cache, fill)});
  }
  if (pieces.size() == 1) return pieces.front().tensor;
  return assemble(whole.type(), std::move(pieces));
}

Tensor in_bands_if_far(Tensor tensor, const std::shared_ptr<DecodeCache>& cache) {
  if (tensor.bytes() <= tile_bytes || !has_interleaved_rows(tensor)) return tensor;
  Shape band = tensor.shape();
  const std::uint64_t row_bytes = tensor.bytes() / band[0];
  if (row_bytes > band_bytes) return tensor;
  band[0] = std::min(band[0], band_bytes / row_bytes);
  Tensor bands = in_bands(tensor, band, cache);
  return Tensor(std::make_shared<BandedTensor>(std::move(tensor), std::move(bands)));
}

}  // namespace tensorkeep
