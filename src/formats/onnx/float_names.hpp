#pragma once

#include <string>
#include <string_view>

// ONNX Runtime's quantizers name a weight's codes after the weight.
namespace tensorkeep::onnx {

/// The subject of the warning that matrices may be transposed, which PyTorch's layout settles.
inline constexpr std::string_view gemm_note = "Gemm nodes";

/// `codes` without an ending such as `_quantized` or `_Q4`. A `#2` after that stays.
std::string float_name(const std::string& codes);

/// `name` without the `_Transposed` that a Gemm's matrix gets when it is turned into a MatMul's.
std::string untransposed_name(const std::string& name);

}  // namespace tensorkeep::onnx
