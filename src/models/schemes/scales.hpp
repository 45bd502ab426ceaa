#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "models/config/words.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::quant {

/// What a quantized module may hold about its activations or its cache. A float model has no use
/// for them, and every share needs them whole.
inline constexpr Words activation_scales =
    "input_scale input_scale_inv input_scale_ub input_global_scale input_zero_point act_scale "
    "activation_scale activation_global_scale_bits qscale_act scale_input output_scale "
    "output_global_scale output_zero_point k_scale v_scale act_quant_scale "
    "act_quant_zero_point act_per_tensor_scale";

/// Counters and positions are I64, and masks BOOL.
inline bool may_be_codes(DType dtype) {
  return !is_wide_float(dtype) && dtype != DType::i64 && dtype != DType::boolean &&
         dtype != DType::c64;
}

/// Whether it is one number about the cache or the activations of an attention layer.
bool is_attention_scale(const NamedTensor& entry);

/// Answers "is this a scale?" for floats that are in no recognised weight, as when the config or
/// the shard with the codes is not at hand. See docs/format.md for the rules.
class ScaleFinder {
 public:
  /// `checkpoint` outlives it.
  explicit ScaleFinder(const Checkpoint& checkpoint);

  /// Also true of zero points, tables, marks, and codes that are stored as floats.
  bool is_scale(const NamedTensor& entry) const;

 private:
  /// Those that the file itself calls scales.
  std::set<std::string_view> declared_;
  /// The FP8 and FP4 tensors, and their modules.
  std::set<std::string_view> narrow_;
  /// The same for whole numbers that may be codes.
  std::set<std::string_view> coded_;
  /// The names that bitsandbytes' parts start with.
  std::set<std::string_view> float_codes_;
  /// The modules that have `scales` or `biases`, and nothing that a float model would.
  std::set<std::string_view> bare_;
};

/// The scales of codes that are in no recognised weight, as the file declares them or as their
/// names suggest. Each has the name of its codes.
std::vector<OtherScale> loose_scales(const Checkpoint& checkpoint);

}  // namespace tensorkeep::quant
