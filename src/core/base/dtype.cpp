#include "tensorkeep/dtype.hpp"

#include <array>

namespace tensorkeep {
namespace {

struct Row {
  std::string_view name;
  unsigned bits;
};

// Indexed by DType.
constexpr std::array<Row, dtype_count> rows{{
    {"BOOL", 8},        {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8},
    {"I8", 8},          {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},    {"BF16", 16},
    {"I32", 32},        {"U32", 32},    {"F32", 32},    {"C64", 64},    {"F64", 64},
    {"I64", 64},        {"U64", 64},
}};
static_assert(static_cast<std::size_t>(DType::u64) + 1 == dtype_count);

}  // namespace

std::string_view dtype_name(DType dtype) noexcept {
  return rows[static_cast<std::size_t>(dtype)].name;
}

std::optional<DType> parse_dtype(std::string_view name) noexcept {
  // The common types are near the end.
  for (std::size_t index = dtype_count; index-- > 0;) {
    if (rows[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

unsigned dtype_bits(DType dtype) noexcept { return rows[static_cast<std::size_t>(dtype)].bits; }

bool is_wide_float(DType dtype) noexcept {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64;
}

bool is_float8(DType dtype) noexcept {
  return dtype >= DType::f8_e5m2 && dtype <= DType::f8_e5m2fnuz;
}

}  // namespace tensorkeep
