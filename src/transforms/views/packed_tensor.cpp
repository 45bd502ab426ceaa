#include "transforms/views/packed_tensor.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/codes.hpp"

namespace tensorkeep {
namespace {

using Order = Codes::Order;

// Large, as the codes of a transposed weight lie in as many stretches however few rows are read.
constexpr std::uint64_t chunk_bytes = mib;
constexpr std::size_t piece_values = 2048;
constexpr std::size_t levels = 16;

bool runs_down(const Codes& codes) { return codes.order >= Order::down_columns; }

std::byte* bytes_of(float* values) { return reinterpret_cast<std::byte*>(values); }

template <class T>
void widen(const std::byte* in, std::span<float> out) {
  for (std::size_t at = 0; at < out.size(); ++at) {
    T number{};
    std::memcpy(&number, in + at * sizeof(T), sizeof number);
    out[at] = static_cast<float>(number);
  }
}

/// Null for a dtype that is not of whole numbers.
auto widener_of(DType dtype) -> void (*)(const std::byte*, std::span<float>) {
  // clang-format off
  switch (dtype) {
    case DType::i8: return widen<std::int8_t>;
    case DType::u8: return widen<std::uint8_t>;
    case DType::i16: return widen<std::int16_t>;
    case DType::u16: return widen<std::uint16_t>;
    case DType::i32: return widen<std::int32_t>;
    case DType::u32: return widen<std::uint32_t>;
    case DType::i64: return widen<std::int64_t>;
    default: return nullptr;
  }
  // clang-format on
}

template <class T>
std::vector<T> read_box(const std::optional<Tensor>& tensor, const Box& box) {
  std::vector<T> values(tensor ? element_count(box.size) : 0);
  if (tensor) tensor->read(box, std::as_writable_bytes(std::span(values)));
  return values;
}

/// How many elements of `box` come before the row of `index`, whose last entry is ignored.
template <class Map>
std::uint64_t row_offset(const Box& box, const Shape& index, const Map& map) {
  std::uint64_t offset = 0;
  for (std::size_t d = 0; d + 1 < index.size(); ++d)
    offset = (offset + map(d) - box.start[d]) * box.size[d + 1];
  return offset;
}

/// The stored codes of a box, in memory.
class CodeChunk {
 public:
  CodeChunk(const Codes& codes, std::span<const float> table, const Box& box)
      : codes_(codes),
        table_(table),
        word_bits_(dtype_bits(codes.words.dtype())),
        words_(box_of_words(box)),
        memory_(byte_size(codes.words.dtype(), words_.size)) {
    codes.words.read(words_, memory_.span());
    if (codes.order == Order::high_nibble_first) {
      for (std::byte& pair : memory_.span()) pair = pair << 4U | pair >> 4U;
    }
    if (!codes.is_one_less || 32 % codes.bits != 0) return;
    // The whole word was lowered, so a zero borrowed from its neighbour.
    auto* words = reinterpret_cast<std::uint32_t*>(memory_.data());
    for (std::size_t at = 0; at < memory_.span().size() / 4; ++at)
      words[at] += ~0U / ((1U << codes.bits) - 1);
  }

  /// Up to `piece_values` of a row, from `index`.
  void read(const Shape& index, std::span<float> out) const {
    if (codes_.order == Order::elements) {
      const std::uint64_t at = row_offset(words_, index, [&](std::size_t d) { return index[d]; }) +
                               index.back() - words_.start.back();
      const std::byte* in = memory_.data() + at * word_bits_ / 8;
      if (const auto widener = widener_of(codes_.words.dtype())) return widener(in, out);
      return cast_elements(codes_.words.dtype(), in, DType::f32, bytes_of(out.data()), out.size());
    }
    std::array<std::uint8_t, piece_values> room;
    unpack(index, std::span(room).first(out.size()));
    look_up(room.data(), table_, out);
  }

  void unpack(const Shape& index, std::span<std::uint8_t> out) const {
    runs_down(codes_) ? unpack_down(index, out) : unpack_along(index, out);
  }

 private:
  Box box_of_words(Box box) const {
    if (codes_.order == Order::elements) return box;
    const std::size_t d = box.size.size() - (runs_down(codes_) ? 2 : 1);
    const std::uint64_t end = divide_up((box.start[d] + box.size[d]) * codes_.bits, word_bits_);
    box.start[d] = box.start[d] * codes_.bits / word_bits_;
    box.size[d] = end - box.start[d];
    return box;
  }

  void unpack_along(const Shape& index, std::span<std::uint8_t> out) const {
    const std::uint64_t row = row_offset(words_, index, [&](std::size_t d) { return index[d]; });
    unpack_stream(reinterpret_cast<const std::uint8_t*>(memory_.data()),
                  (row - words_.start.back()) * word_bits_ + index.back() * codes_.bits,
                  codes_.bits, out);
  }

  void unpack_down(const Shape& index, std::span<std::uint8_t> out) const {
    const std::size_t packed = index.size() - 2;
    std::uint64_t position = index[packed];
    if (codes_.order == Order::down_columns_interleaved)
      position = position / 8 * 8 + position % 8 / 2 + position % 2 * 4;
    const auto words_at = [&](std::uint64_t bit) {
      return reinterpret_cast<const std::uint32_t*>(memory_.data()) +
             (index.back() - words_.start.back()) + row_offset(words_, index, [&](std::size_t d) {
               return d == packed ? bit / 32 : index[d];
             });
    };
    const std::uint64_t bit = position * codes_.bits;
    unpack_words(words_at(bit), words_at(bit + codes_.bits - 1), bit % 32, codes_.bits, out);
    if (!codes_.is_one_less || 32 % codes_.bits == 0) return;
    for (std::uint8_t& code : out)
      code = static_cast<std::uint8_t>((code + 1U) % (1U << codes_.bits));
  }

  const Codes& codes_;
  std::span<const float> table_;
  unsigned word_bits_;
  Box words_;
  Scratch memory_;
};

/// The scales of a box, in memory.
class ScaleChunk {
 public:
  ScaleChunk(const Scaling& scaling, const Box& box)
      : scaling_(scaling),
        first_column_(box.start.back()),
        grid_(box),
        groups_(read_box<std::int32_t>(scaling.groups, {{box.start.back()}, {box.size.back()}})) {
    for (std::size_t d = 0; d < box.size.size(); ++d) {
      grid_.start[d] = box.start[d] / scaling.block[d];
      grid_.size[d] = divide_up(box.start[d] + box.size[d], scaling.block[d]) - grid_.start[d];
    }
    if (scaling.groups) check_groups();
    scales_ = read_box<float>(scaling.scales, grid_);
    zeros_ = read_box<float>(scaling.zeros, grid_);
    biases_ = read_box<float>(scaling.biases, grid_);
  }

  /// Whether neighbours share a scale, as they do unless the columns were reordered.
  bool has_blocks() const { return groups_.empty(); }

  Groups blocks_from(const Shape& index) const {
    const std::uint64_t size = scaling_.block.back();
    const std::uint64_t first = row_of(index) + index.back() / size - grid_.start.back();
    const auto from = [&](const std::vector<float>& all) {
      return all.empty() ? nullptr : &all[first];
    };
    return {size, index.back() % size, from(zeros_), from(scales_), from(biases_)};
  }

  void apply(const Shape& index, std::span<float> values) const {
    if (has_blocks()) return apply(blocks_from(index), values);
    const std::uint64_t row = row_of(index);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const std::uint64_t group =
          row + static_cast<std::uint64_t>(groups_[index.back() - first_column_ + at]);
      values[at] = (values[at] - (zeros_.empty() ? 0 : zeros_[group])) * scales_[group];
    }
  }

  void apply(Groups groups, std::span<float> values) const {
    if (scaling_.divides) {
      for (std::size_t at = 0; at < values.size(); ++at)
        values[at] /= groups.scales[(groups.skipped + at) / groups.size];
      return;
    }
    if (groups.biases != nullptr && scaling_.product != DType::f32) {
      scale_groups(values, {groups.size, groups.skipped, groups.zeros, groups.scales});
      std::array<std::byte, piece_values * sizeof(double)> rounded;
      cast_elements(DType::f32, bytes_of(values.data()), scaling_.product, rounded.data(),
                    values.size());
      cast_elements(scaling_.product, rounded.data(), DType::f32, bytes_of(values.data()),
                    values.size());
      groups.zeros = groups.scales = nullptr;
    }
    scale_groups(values, groups);
  }

 private:
  std::uint64_t row_of(const Shape& index) const {
    return row_offset(grid_, index, [&](std::size_t d) { return index[d] / scaling_.block[d]; });
  }

  void check_groups() {
    const std::uint64_t count = scaling_.scales.shape().back();
    bool follows_blocks = true;
    for (std::size_t at = 0; at < groups_.size(); ++at) {
      if (!std::cmp_less(groups_[at], count) || groups_[at] < 0) {
        fail_damaged("its g_idx names group {}, and there are {}", groups_[at], count);
      }
      follows_blocks &= std::cmp_equal(groups_[at], (first_column_ + at) / scaling_.block.back());
    }
    if (follows_blocks) return groups_.clear();
    grid_.start.back() = 0;
    grid_.size.back() = count;
  }

  const Scaling& scaling_;
  std::uint64_t first_column_;
  Box grid_;
  std::vector<std::int32_t> groups_;
  std::vector<float> scales_;
  std::vector<float> zeros_;
  std::vector<float> biases_;
};

class PackedTensor final : public Tensor::Impl {
 public:
  PackedTensor(TensorType type, Codes codes, std::optional<Scaling> scaling)
      : Impl(std::move(type)),
        codes_(std::move(codes)),
        scaling_(std::move(scaling)),
        inputs_{codes_.words} {
    if (codes_.table) inputs_.push_back(*codes_.table);
    if (!scaling_) return;
    inputs_.push_back(scaling_->scales);
    for (const auto* part : {&scaling_->zeros, &scaling_->biases, &scaling_->groups}) {
      if (*part) inputs_.push_back(**part);
    }
  }

  void read(const Box& box, std::span<std::byte> out) const override {
    const std::vector<float> table = read_table();
    const std::uint64_t count = element_count(box.size);
    const std::uint64_t step = chunk_bytes * 8 / std::max(4U, codes_.bits);
    std::byte* next = out.data();
    for (std::uint64_t done = 0; done < count; done += step) {
      for_each_box(box.size, done, std::min(step, count - done), [&](Box chunk) {
        for (std::size_t d = 0; d < chunk.start.size(); ++d) chunk.start[d] += box.start[d];
        read_chunk(chunk, table, next);
      });
    }
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::in_step);
  }

 private:
  std::vector<float> read_table() const {
    if (codes_.table) return codes_.table->values<float>();
    std::vector<float> table(codes_.order == Order::elements ? 0
                                                             : std::max(16U, 1U << codes_.bits));
    for (std::size_t code = 0; code < table.size(); ++code)
      table[code] = static_cast<float>(code) + codes_.bias;
    return table;
  }

  void read_chunk(const Box& box, std::span<const float> table, std::byte*& out) const {
    const CodeChunk codes(codes_, table, box);
    const auto scales = scaling_ ? std::make_optional<ScaleChunk>(*scaling_, box) : std::nullopt;
    const bool scales_tables = table.size() == levels && dtype_bits(type().dtype) == 16 && scales &&
                               codes_.order != Order::elements && scales->has_blocks() &&
                               scaling_->block.back() >= 2 * levels;
    std::array<float, piece_values> room;
    for (Shape index = box.start;;) {
      const auto piece = std::span(room).first(
          std::min<std::uint64_t>(piece_values, box.start.back() + box.size.back() - index.back()));
      if (scales_tables) {
        read_through_tables(codes, *scales, table, index, {out, 2 * piece.size()});
      } else {
        codes.read(index, piece);
        if (scales) scales->apply(index, piece);
        cast_elements(DType::f32, bytes_of(piece.data()), type().dtype, out, piece.size());
      }
      out += piece.size() * dtype_bits(type().dtype) / 8;
      index.back() += piece.size();
      for (std::size_t d = index.size() - 1; index[d] == box.start[d] + box.size[d]; ++index[--d]) {
        if (d == 0) return;
        index[d] = box.start[d];
      }
    }
  }

  /// A block has only 16 different values, so those are scaled and rounded, and then looked up.
  void read_through_tables(const CodeChunk& codes, const ScaleChunk& scales,
                           std::span<const float> table, const Shape& index,
                           std::span<std::byte> out) const {
    std::array<std::uint8_t, piece_values> room;
    const auto numbers = std::span(room).first(out.size() / 2);
    codes.unpack(index, numbers);
    const Groups blocks = scales.blocks_from(index);
    const std::size_t count = levels * divide_up(blocks.skipped + numbers.size(), blocks.size);
    std::array<float, piece_values> values;
    for (std::size_t at = 0; at < count; at += levels)
      std::memcpy(&values[at], table.data(), levels * sizeof(float));
    scales.apply(Groups{levels, 0, blocks.zeros, blocks.scales, blocks.biases},
                 std::span(values).first(count));
    std::array<std::byte, 2 * piece_values> rounded;
    cast_elements(DType::f32, bytes_of(values.data()), type().dtype, rounded.data(), count);
    look_up_in_groups(numbers, blocks, rounded.data(), out.data());
  }

  Codes codes_;
  std::optional<Scaling> scaling_;
  std::vector<Tensor> inputs_;
};

void expect_shape(const Tensor& tensor, const Shape& shape, std::string_view role) {
  if (tensor.shape() == shape) return;
  fail(ErrorCode::corrupt,
       "its {} have the shape {}, and should have {}. Check that the config belongs to these "
       "weights",
       role, format_shape(tensor.shape()), format_shape(shape));
}

void check_codes(Codes& codes, Shape shape) {
  const unsigned word_bits = dtype_bits(codes.words.dtype());
  if (codes.order == Order::elements) {
    if (!is_castable(codes.words.dtype()) && widener_of(codes.words.dtype()) == nullptr)
      fail(ErrorCode::unsupported, "{} numbers cannot be dequantized",
           dtype_name(codes.words.dtype()));
    codes.bits = word_bits;
    return expect_shape(codes.words, shape, "codes");
  }
  if (codes.bits < 1 || codes.bits > 8 || word_bits < 8 ||
      (runs_down(codes) && (word_bits != 32 || shape.size() < 2))) {
    fail(ErrorCode::unsupported, "codes of {} bits in {} words cannot be read", codes.bits,
         dtype_name(codes.words.dtype()));
  }
  std::uint64_t& packed = shape[shape.size() - (runs_down(codes) ? 2 : 1)];
  packed = divide_up(checked_mul<std::uint64_t>(packed, codes.bits), word_bits);
  expect_shape(codes.words, shape, "packed codes");
  if (!codes.table) return;
  expect_shape(*codes.table, {std::max(16U, 1U << codes.bits)}, "levels");
  codes.table = as_floats(*codes.table);
}

void check_scaling(Scaling& scaling, const Shape& shape) {
  Shape grid = shape;
  for (std::size_t d = 0; d < grid.size(); ++d) {
    scaling.block.at(d) =
        std::clamp<std::uint64_t>(scaling.block.at(d), 1, std::max<std::uint64_t>(1, shape[d]));
    grid[d] = divide_up(shape[d], scaling.block[d]);
  }
  if (scaling.groups) {
    expect_shape(*scaling.groups, {shape.back()}, "group indices");
    if (scaling.groups->dtype() != DType::i32) fail(ErrorCode::unsupported, "its g_idx is not I32");
    if (scaling.scales.shape().size() == grid.size()) grid.back() = scaling.scales.shape().back();
  }
  expect_shape(scaling.scales, grid, "scales");
  scaling.scales = as_floats(scaling.scales);
  for (std::optional<Tensor>* other : {&scaling.zeros, &scaling.biases}) {
    if (!*other) continue;
    expect_shape(**other, grid, "zero points");
    *other = as_floats(**other);
  }
}

}  // namespace

Tensor packed_tensor(TensorType type, Codes codes, std::optional<Scaling> scaling) {
  if (type.shape.empty()) fail(ErrorCode::corrupt, "a quantized weight needs a dimension");
  check_codes(codes, type.shape);
  if (scaling) check_scaling(*scaling, type.shape);
  return Tensor(
      std::make_shared<PackedTensor>(std::move(type), std::move(codes), std::move(scaling)));
}

Tensor as_floats(const Tensor& numbers) {
  return numbers.dtype() == DType::f32 ? numbers
                                       : packed_tensor({DType::f32, numbers.shape()}, {numbers});
}

Tensor float_tensor(const std::vector<float>& values) {
  return memory_tensor({DType::f32, {values.size()}},
                       Bytes::of(std::string(as_text(std::as_bytes(std::span(values))))));
}

Tensor e2m1_table() {
  return float_tensor({0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6});
}

}  // namespace tensorkeep
