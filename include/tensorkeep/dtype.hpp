#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorkeep {

/// The element types of safetensors, in the format's own order: files list the highest first.
enum class DType : std::uint8_t {
  boolean,
  f4,
  f6_e2m3,
  f6_e3m2,
  u8,
  i8,
  f8_e5m2,
  f8_e4m3,
  f8_e8m0,
  f8_e4m3fnuz,
  f8_e5m2fnuz,
  i16,
  u16,
  f16,
  bf16,
  i32,
  u32,
  f32,
  c64,
  f64,
  i64,
  u64,
};
inline constexpr std::size_t dtype_count = 22;

/// The name in a header, such as "BF16".
std::string_view dtype_name(DType dtype) noexcept;
/// The inverse of `dtype_name`; case matters.
std::optional<DType> parse_dtype(std::string_view name) noexcept;
unsigned dtype_bits(DType dtype) noexcept;

/// F16, BF16, F32 or F64.
bool is_wide_float(DType dtype) noexcept;
bool is_float8(DType dtype) noexcept;

/// The dtype of a C++ type; empty where there is none.
template <class T>
inline constexpr std::optional<DType> dtype_of = std::nullopt;
// clang-format off
template <> inline constexpr std::optional<DType> dtype_of<std::uint8_t> = DType::u8;
template <> inline constexpr std::optional<DType> dtype_of<std::int8_t> = DType::i8;
template <> inline constexpr std::optional<DType> dtype_of<std::uint16_t> = DType::u16;
template <> inline constexpr std::optional<DType> dtype_of<std::int16_t> = DType::i16;
template <> inline constexpr std::optional<DType> dtype_of<std::uint32_t> = DType::u32;
template <> inline constexpr std::optional<DType> dtype_of<std::int32_t> = DType::i32;
template <> inline constexpr std::optional<DType> dtype_of<std::uint64_t> = DType::u64;
template <> inline constexpr std::optional<DType> dtype_of<std::int64_t> = DType::i64;
template <> inline constexpr std::optional<DType> dtype_of<float> = DType::f32;
template <> inline constexpr std::optional<DType> dtype_of<double> = DType::f64;
template <> inline constexpr std::optional<DType> dtype_of<std::complex<float>> = DType::c64;
// clang-format on

}  // namespace tensorkeep
