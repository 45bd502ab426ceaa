#include "transforms/blocks/block_tensor.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/codes.hpp"
#include "core/kernels/strided_copy.hpp"
#include "core/tensor/run_tensor.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t decode_strip_bytes = 256 * kib;

class DecodedBlocks final : public RunTensor {
 public:
  DecodedBlocks(Tensor blocks, const BlockType& type, Shape shape)
      : RunTensor({DType::f32, std::move(shape)}), blocks_(std::move(blocks)), type_(type) {}

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    const std::uint64_t step = decode_strip_bytes / type_.bytes;
    const std::uint64_t end = first + count;
    const std::uint64_t end_block = divide_up(end, type_.values);
    const Scratch strip(std::min(step, end_block - first / type_.values) * type_.bytes);
    // By way of a buffer, as `out` may be unaligned and may take only a part of a block.
    std::array<float, 2048> piece;
    const std::uint64_t piece_blocks = piece.size() / type_.values;
    for (std::uint64_t block = first / type_.values; block < end_block; block += step) {
      const std::uint64_t blocks = std::min(step, end_block - block);
      blocks_.read_bytes(block * type_.bytes, strip.span().first(blocks * type_.bytes));
      for (std::uint64_t done = 0; done < blocks; done += piece_blocks) {
        const std::uint64_t decoded = std::min(piece_blocks, blocks - done);
        decode_blocks(type_.id, strip.data() + done * type_.bytes, decoded, piece.data());
        const std::uint64_t start = (block + done) * type_.values;
        const std::uint64_t from = std::max(start, first);
        const std::uint64_t to = std::min(start + decoded * type_.values, end);
        std::memcpy(&out[(from - first) * sizeof(float)], &piece[from - start],
                    (to - from) * sizeof(float));
      }
    }
  }

  TensorInputs inputs() const override { return TensorInputs::in_step_with(blocks_); }

 private:
  Tensor blocks_;
  const BlockType& type_;
};

class SwappedBlocks final : public RunTensor {
 public:
  SwappedBlocks(Tensor blocks, std::uint64_t block_bytes, Range halves)
      : RunTensor(blocks.type()),
        blocks_(std::move(blocks)),
        block_bytes_(block_bytes),
        halves_(halves) {}

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    const std::uint64_t start = round_down(first, block_bytes_);
    const Scratch whole(round_up(first + count, block_bytes_) - start);
    blocks_.read_bytes(start, whole.span());
    for (std::uint64_t block = 0; block < whole.span().size(); block += block_bytes_) {
      swap_bytes(whole.span().subspan(block + halves_.offset, halves_.size), 2);
    }
    std::copy_n(whole.data() + (first - start), count, out.data());
  }

  TensorInputs inputs() const override { return TensorInputs::in_step_with(blocks_); }

 private:
  Tensor blocks_;
  std::uint64_t block_bytes_;
  Range halves_;
};

Loss encode_plain(DType dtype, std::span<float> in, std::byte* out) {
  std::vector<float> rounded(in.size());
  cast_elements(DType::f32, reinterpret_cast<const std::byte*>(in.data()), dtype, out, in.size());
  cast_elements(dtype, out, DType::f32, reinterpret_cast<std::byte*>(rounded.data()), in.size());
  return loss_between(in, rounded.data());
}

/// The importance of each element of a tensor, from that of its columns.
class Importance {
 public:
  Importance(std::shared_ptr<const std::vector<float>> columns, const Shape& shape)
      : columns_(std::move(columns)),
        row_(shape.empty() ? 1 : shape.back()),
        matrix_(element_count(shape)) {
    if (columns_->size() == row_) return;
    if (shape.size() != 3 || columns_->size() != shape[0] * row_) {
      fail(ErrorCode::invalid_argument,
           "the importance matrix has {} values for a tensor of shape {}. Use a matrix that was "
           "made for this model",
           columns_->size(), format_shape(shape));
    }
    matrix_ = shape[1] * row_;
  }

  /// For the elements from `first`, in row-major order.
  void fill(std::uint64_t first, std::span<float> out) const {
    while (!out.empty()) {
      const std::uint64_t count = std::min<std::uint64_t>(row_ - first % row_, out.size());
      std::copy_n(&(*columns_)[first / matrix_ * row_ + first % row_], count, out.data());
      first += count;
      out = out.subspan(count);
    }
  }

 private:
  std::shared_ptr<const std::vector<float>> columns_;
  std::uint64_t row_;
  /// How many elements share one row of `columns_`.
  std::uint64_t matrix_;
};

Loss encode_weighted(const BlockType& type, const Importance& importance, std::uint64_t first,
                     std::span<const float> in, std::byte* out) {
  std::array<float, 2048> weights;
  Loss loss;
  for (std::size_t done = 0; done < in.size(); done += weights.size()) {
    const std::size_t count = std::min(weights.size(), in.size() - done);
    importance.fill(first + done, std::span(weights).first(count));
    loss += encode_blocks(type.id, in.subspan(done, count), out + done / type.values * type.bytes,
                          weights.data());
  }
  return loss;
}

}  // namespace

Tensor decoded_blocks(Tensor blocks, const BlockType& type, Shape shape) {
  return Tensor(std::make_shared<DecodedBlocks>(std::move(blocks), type, std::move(shape)));
}

Tensor swapped_blocks(Tensor blocks, const BlockType& type) {
  Range halves{0, 2};
  if (type.id == BlockId::mxfp4 || type.id == BlockId::nvfp4 || type.id == BlockId::f8_e4m3)
    return blocks;
  if (type.id == BlockId::q4_k) {
    halves = {0, 4};
  } else if (type.id == BlockId::q6_k) {
    halves = {208, 2};
  } else if (type.id != BlockId::q4_0 && type.id != BlockId::q8_0) {
    fail(ErrorCode::unsupported,
         "{} blocks have no agreed big-endian layout. Get a little-endian file", type.name);
  }
  return Tensor(std::make_shared<SwappedBlocks>(std::move(blocks), type.bytes, halves));
}

Tensor encoded_blocks(const Tensor& floats, const BlockType& type, std::shared_ptr<LossTally> tally,
                      std::shared_ptr<const std::vector<float>> importance) {
  const TensorType bytes{DType::u8, {type.size_of(floats.shape())}};
  if (importance && uses_importance(type.id)) {
    const Importance columns(std::move(importance), floats.shape());
    const auto encode = [&type, columns](std::uint64_t first, std::span<float> in, std::byte* out) {
      return encode_weighted(type, columns, first * type.values, in, out);
    };
    return encoded_tensor(bytes, floats, {type.values, type.bytes, encode}, std::move(tally));
  }
  const auto encode = [&type](std::uint64_t /*first*/, std::span<float> in, std::byte* out) {
    return type.dtype ? encode_plain(*type.dtype, in, out) : encode_blocks(type.id, in, out);
  };
  return encoded_tensor(bytes, floats, {type.values, type.bytes, encode}, std::move(tally));
}

}  // namespace tensorkeep
