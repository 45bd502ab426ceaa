#include "models/gguf/file_types.hpp"

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/words.hpp"

namespace tensorkeep {
namespace {

using enum BlockId;

constexpr auto types = std::to_array<FileType>({
    {"F32", 0, f32},          {"F16", 1, f16},          {"BF16", 32, bf16},
    {"Q8_0", 7, q8_0},        {"Q4_0", 2, q4_0},        {"Q4_1", 3, q4_1},
    {"Q5_0", 8, q5_0},        {"Q5_1", 9, q5_1},        {"Q4_K_S", 14, q4_k},
    {"Q4_K_M", 15, q4_k},     {"Q5_K_S", 16, q5_k},     {"Q5_K_M", 17, q5_k},
    {"Q6_K", 18, q6_k},       {"Q3_K_S", 11, q3_k},     {"Q3_K_M", 12, q3_k},
    {"Q3_K_L", 13, q3_k},     {"Q2_K", 10, q2_k},       {"Q2_K_S", 21, q2_k},
    {"IQ4_NL", 25, iq4_nl},   {"IQ4_XS", 30, iq4_xs},   {"IQ3_XXS", 23, iq3_xxs},
    {"IQ3_XS", 22, iq3_s},    {"IQ3_S", 26, iq3_s},     {"IQ3_M", 27, iq3_s},
    {"IQ2_XXS", 19, iq2_xxs}, {"IQ2_XS", 20, iq2_xs},   {"IQ2_S", 28, iq2_xs},
    {"IQ2_M", 29, iq2_s},     {"MXFP4_MOE", 38, mxfp4},
});

/// Each stands for its "_M".
constexpr Words short_names = "q3_k q4_k q5_k";

}  // namespace

std::span<const FileType> file_types() { return types; }

const FileType* find_file_type(std::string_view name) {
  std::string wanted = lower_case(name);
  if (short_names.contains(wanted)) wanted += "_m";
  const auto* found = std::ranges::find_if(
      types, [&](const FileType& type) { return lower_case(type.name) == wanted; });
  return found == types.end() ? nullptr : found;
}

const FileType& float_file_type(DType dtype) {
  if (const FileType* type = find_file_type(dtype_name(dtype))) return *type;
  fail(ErrorCode::invalid_argument, "GGUF has no {}. Use f32, f16 or bf16", dtype_name(dtype));
}

const BlockType* plain_block_type(DType dtype) {
  const auto found = std::ranges::find(block_types(), dtype, &BlockType::dtype);
  return found == block_types().end() ? nullptr : &*found;
}

}  // namespace tensorkeep
