#include "transforms/measure/values.hpp"

#include <array>
#include <cstring>

#include "core/kernels/cast.hpp"

namespace tensorkeep {
namespace {

template <class Stored>
void decode_as(const std::byte* in, std::size_t first, std::span<double> out) {
  for (std::size_t index = 0; index < out.size(); ++index) {
    Stored value;
    std::memcpy(&value, in + (first + index) * sizeof(Stored), sizeof(Stored));
    out[index] = static_cast<double>(value);
  }
}

template <class Integer>
void remainders_of(const std::byte* in, std::size_t first, std::span<double> out) {
  for (std::size_t index = 0; index < out.size(); ++index) {
    Integer value;
    std::memcpy(&value, in + (first + index) * sizeof value, sizeof value);
    // A double holds any such integer whose last 11 bits are 0.
    const Integer last_bits = value & 0x7FF;
    out[index] = static_cast<double>(value - last_bits) - static_cast<double>(value) +
                 static_cast<double>(last_bits);
  }
}

void decode_f4(const std::byte* in, std::size_t first, std::span<double> out) {
  constexpr std::array<double, 8> magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (std::size_t index = first; index < first + out.size(); ++index) {
    const unsigned code = std::to_integer<unsigned>(in[index / 2]) >> (index % 2 * 4);
    out[index - first] = magnitudes[code & 7U] * ((code & 8U) != 0 ? -1 : 1);
  }
}

}  // namespace

std::size_t value_count(DType dtype, std::span<const std::byte> bytes) {
  return bytes.size() * 8 / dtype_bits(dtype == DType::c64 ? DType::f32 : dtype);
}

void decode(DType dtype, std::span<const std::byte> bytes, std::size_t first,
            std::span<double> out) {
  const std::byte* in = bytes.data();
  switch (dtype) {
    case DType::boolean:
    case DType::u8:
      return decode_as<std::uint8_t>(in, first, out);
    case DType::i8:
      return decode_as<std::int8_t>(in, first, out);
    case DType::u16:
      return decode_as<std::uint16_t>(in, first, out);
    case DType::i16:
      return decode_as<std::int16_t>(in, first, out);
    case DType::u32:
      return decode_as<std::uint32_t>(in, first, out);
    case DType::i32:
      return decode_as<std::int32_t>(in, first, out);
    case DType::u64:
      return decode_as<std::uint64_t>(in, first, out);
    case DType::i64:
      return decode_as<std::int64_t>(in, first, out);
    case DType::c64:
    case DType::f32:
      return decode_as<float>(in, first, out);
    case DType::f64:
      return decode_as<double>(in, first, out);
    case DType::f4:
      return decode_f4(in, first, out);
    default:
      break;
  }
  std::array<std::byte, values_per_block * sizeof(float)> floats;
  cast_elements(dtype, in + first * dtype_bits(dtype) / 8, DType::f32, floats.data(), out.size());
  decode_as<float>(floats.data(), 0, out);
}

void decode_remainders(DType dtype, std::span<const std::byte> bytes, std::size_t first,
                       std::span<double> out) {
  (dtype == DType::i64 ? remainders_of<std::int64_t> : remainders_of<std::uint64_t>)(bytes.data(),
                                                                                     first, out);
}

}  // namespace tensorkeep
