#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorkeep/dtype.hpp"

// Casts written from the formats' definitions, by arithmetic on values. They share no code, table
// or bit trick with the kernels.
namespace tensorkeep::test {

double reference_decode(DType dtype, std::uint64_t code);
/// The nearest code. As in torch, an F64 value is first rounded to F32.
std::uint64_t reference_encode(DType dtype, double value);
std::string reference_cast(DType from, std::string_view bytes, DType to);

/// The `index`th little-endian element.
std::uint64_t code_at(DType dtype, std::string_view bytes, std::size_t index);
void append_code(DType dtype, std::string& bytes, std::uint64_t code);

}  // namespace tensorkeep::test
