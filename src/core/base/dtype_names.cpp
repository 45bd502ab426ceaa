#include "core/base/dtype_names.hpp"

#include <array>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

constexpr auto names = std::to_array<std::pair<std::string_view, DType>>({
    {"float32", DType::f32},
    {"bfloat16", DType::bf16},
    {"float16", DType::f16},
    {"float64", DType::f64},
    {"int64", DType::i64},
    {"int32", DType::i32},
    {"int16", DType::i16},
    {"int8", DType::i8},
    {"uint64", DType::u64},
    {"uint32", DType::u32},
    {"uint16", DType::u16},
    {"uint8", DType::u8},
    {"bool", DType::boolean},
    {"complex64", DType::c64},
    {"float8_e4m3fn", DType::f8_e4m3},
    {"float8_e5m2", DType::f8_e5m2},
    {"float8_e4m3fnuz", DType::f8_e4m3fnuz},
    {"float8_e5m2fnuz", DType::f8_e5m2fnuz},
    {"float8_e8m0fnu", DType::f8_e8m0},
});

}  // namespace

std::optional<DType> from_framework_name(std::string_view name) {
  for (const auto& [known, dtype] : names) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

std::string_view framework_name(DType dtype) {
  for (const auto& [name, known] : names) {
    if (known == dtype) return name;
  }
  return {};
}

DType dtype_called(std::string_view name) {
  if (const auto dtype = from_framework_name(name)) return *dtype;
  fail(ErrorCode::unsupported, "safetensors has no dtype for {}. Cast it before saving",
       quote(name));
}

}  // namespace tensorkeep
