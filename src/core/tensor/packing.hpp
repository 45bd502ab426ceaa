#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// What becomes of one stored tensor of a quantized weight, when the weight is cut.
struct PartSplit {
  /// `weights` indices of the weight take `stored` of this tensor's `dimension`.
  struct Axis {
    std::size_t dimension = 0;
    std::uint64_t weights = 1;
    std::uint64_t stored = 1;
  };

  std::string name;
  /// Empty if every share needs all of it.
  std::optional<Axis> axis;
  /// For a flat tensor: the shape that the axis is of.
  Shape view;
  /// What to cut in the place of the stored tensor.
  std::optional<Tensor> replacement;
  /// For a tensor that describes the weight: makes it anew, for a share's shape.
  std::function<Tensor(const Shape& share)> describe;
  /// No share needs it.
  bool is_dropped = false;
};

/// How the parts of a quantized weight follow it.
struct Packing {
  /// For a cut along a dimension of the weight. Parts that it does not list stay whole.
  std::function<std::vector<PartSplit>(std::size_t dimension)> split;
  /// The settings that its parts were read with. Under others, the same parts give other values.
  std::string reading = {};
  /// The file itself ties the parts together. So a plan may also name them, and the checkpoint's
  /// `quantization_fault` casts no doubt on them.
  bool is_declared = false;

  /// For a weight that goes by the name and the axes of its codes: how the float model has it.
  struct FloatForm {
    std::string codes_name;
    std::string name;
    /// Its last two dimensions are the other way round.
    bool is_transposed = false;
    /// The quantizer may have transposed it, and left no mark.
    bool is_in_doubt = false;
  };
  std::optional<FloatForm> float_form = {};
  /// The tensors of its file that only scale activations. The file's weights share the list.
  std::shared_ptr<const std::vector<Tensor>> activation_scales = {};
};

}  // namespace tensorkeep
