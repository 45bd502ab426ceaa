#include "formats/numbers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/kernels/codes.hpp"
#include "core/tensor/run_tensor.hpp"
#include "formats/containers/cursor.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

using Field = Message::Field;
using Wire = Message::Wire;

[[noreturn]] void fail_list(const Field& field) {
  fail_damaged("the list of numbers at offset {} is damaged", with_commas(field.range.offset));
}

/// Each varint has one byte without the high bit.
std::uint64_t count_varints(const Source& source, Range range) {
  std::uint64_t count = 0;
  source.scan(range, [&](std::span<const std::byte> piece) {
    for (const std::byte each : piece) count += each < std::byte{0x80} ? 1 : 0;
  });
  return count;
}

/// Writes the low `Width` bytes of each varint of a packed field.
template <std::size_t Width>
void unpack_varints(const Source& source, const Field& field, std::byte* out) {
  const std::byte* const end = out + field.count * Width;
  std::uint64_t unfinished = 0;
  unsigned unfinished_bits = 0;
  source.scan(field.range, [&](std::span<const std::byte> piece) {
    // Copies, which stay in registers although `out` could point at anything.
    std::uint64_t value = unfinished;
    unsigned shift = unfinished_bits;
    std::byte* next = out;
    for (const std::byte each : piece) {
      if (shift >= 64 || next == end) fail_list(field);
      value |= std::to_integer<std::uint64_t>(each & std::byte{0x7F}) << shift;
      shift += 7;
      if (each >= std::byte{0x80}) continue;
      std::memcpy(next, &value, Width);
      next += Width;
      value = shift = 0;
    }
    unfinished = value;
    unfinished_bits = shift;
    out = next;
  });
  if (out != end) fail_list(field);
}

constexpr std::array varint_unpackers{unpack_varints<1>, unpack_varints<2>, unpack_varints<4>,
                                      unpack_varints<8>};

constexpr auto mirrored_bytes = [] {
  std::array<std::uint8_t, 256> table{};
  for (unsigned byte = 1; byte < table.size(); ++byte)
    table[byte] = static_cast<std::uint8_t>(table[byte / 2] / 2 + byte % 2 * 0x80);
  return table;
}();

/// Reverses the low `bits` of each byte.
void mirror(std::span<std::uint8_t> bytes, unsigned bits) {
  for (std::uint8_t& byte : bytes)
    byte = static_cast<std::uint8_t>(mirrored_bytes[byte] >> (8 - bits));
}

class WidenedTensor final : public RunTensor {
 public:
  WidenedTensor(TensorType type, Tensor stream, unsigned bits, std::endian bit_order)
      : RunTensor(std::move(type)),
        stream_(std::move(stream)),
        bits_(bits),
        bit_order_(bit_order) {}

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    const std::uint64_t start = first * bits_ / 8;
    std::vector<std::uint8_t> packed(divide_up((first + count) * bits_, 8) - start);
    stream_.read_bytes(start, std::as_writable_bytes(std::span(packed)));
    const std::span codes(reinterpret_cast<std::uint8_t*>(out.data()), out.size());
    if (bit_order_ == std::endian::big) mirror(packed, 8);
    unpack_stream(packed.data(), first * bits_ % 8, bits_, codes);
    if (bit_order_ == std::endian::big) mirror(codes, bits_);
    const unsigned sign = type().dtype == DType::i8 ? 1U << (bits_ - 1) : 0;
    for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>((code ^ sign) - sign);
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(stream_); }

 private:
  Tensor stream_;
  unsigned bits_;
  std::endian bit_order_;
};

void expect_bytes(const Tensor& values, std::uint64_t bytes, const Shape& shape) {
  if (values.bytes() == bytes) return;
  fail_damaged("it has {} bytes of values, and its shape {} needs {}", with_commas(values.bytes()),
               format_shape(shape), with_commas(bytes));
}

}  // namespace

Tensor fixed_numbers(const Message& message, std::uint32_t number, DType dtype) {
  const std::uint64_t width = dtype_bits(dtype) / 8;
  std::vector<Piece> pieces;
  std::uint64_t total = 0;
  for (const Field& field : message.fields()) {
    if (field.number != number) continue;
    const bool is_packed = field.wire == Wire::bytes;
    if (is_packed ? field.range.size % width != 0
                  : field.wire != (width == 4 ? Wire::fixed32 : Wire::fixed64))
      fail_list(field);
    const std::uint64_t count = is_packed ? field.range.size / width : field.count;
    const std::uint64_t stride = count > 1 ? (field.range.size - width) / (count - 1) : width;
    if (count > 1 && (field.range.size - width) % (count - 1) != 0) fail_list(field);
    pieces.push_back({{std::exchange(total, total + count)},
                      strided_tensor({dtype, {count}}, {message.source(),
                                                        field.range.offset,
                                                        {static_cast<std::int64_t>(stride)}})});
  }
  return assemble({dtype, {total}}, std::move(pieces));
}

Tensor varint_numbers(const Message& message, std::uint32_t number, DType dtype,
                      std::shared_ptr<DecodeCache> cache) {
  std::vector<Field> fields;
  std::uint64_t total = 0;
  for (Field field : message.fields()) {
    if (field.number != number) continue;
    if (field.wire != Wire::bytes && field.wire != Wire::varint) fail_list(field);
    if (field.wire == Wire::bytes) field.count = count_varints(*message.source(), field.range);
    total += fields.emplace_back(field).count;
  }
  const auto fill = [fields = std::move(fields), source = message.source(),
                     width = dtype_bits(dtype) / 8](std::span<std::byte> out) {
    std::byte* next = out.data();
    for (const Field& field : fields) {
      if (field.wire == Wire::bytes) {
        varint_unpackers.at(static_cast<std::size_t>(std::countr_zero(width)))(*source, field,
                                                                               next);
        next += field.count * width;
        continue;
      }
      Cursor cursor(source, field.range.offset);
      for (std::uint64_t at = 0; at < field.count; ++at, next += width) {
        if (at > 0) cursor.varint();  // its tag
        const std::uint64_t value = cursor.varint();
        std::memcpy(next, &value, width);
      }
      if (cursor.position() != field.range.exclusive_end()) fail_list(field);
    }
  };
  return filled_tensor({dtype, {total}}, std::move(cache), fill);
}

Tensor shaped(const Tensor& values, TensorType type) {
  expect_bytes(values, type.bytes(), type.shape);
  return reinterpret(values, std::move(type));
}

Tensor widened_integers(const Tensor& stream, unsigned bits, TensorType type,
                        std::endian bit_order) {
  expect_bytes(stream, divide_up(checked_mul<std::uint64_t>(type.elements(), bits), 8), type.shape);
  return Tensor(std::make_shared<WidenedTensor>(std::move(type), stream, bits, bit_order));
}

Shape checked_shape(Shape sizes) {
  check_limit(Limit::rank, sizes.size());
  if (std::ranges::any_of(sizes, [](std::uint64_t size) { return size >> 63U != 0; }))
    fail_damaged("it has a negative dimension");
  return sizes;
}

}  // namespace tensorkeep
