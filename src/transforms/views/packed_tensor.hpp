#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tensorkeep/tensor.hpp"

// Floats that are stored as codes and scales. Every scheme of quantization is one of these.
namespace tensorkeep {

struct Codes {
  enum class Order : std::uint8_t {
    /// Each element is a code: a float, or a whole number.
    elements,
    /// Each row is a little-endian stream of bits.
    along_rows,
    /// Each byte of a row has two codes, the first in its high nibble.
    high_nibble_first,
    /// Each column of 32-bit words is a little-endian stream of bits.
    down_columns,
    /// As that, but a word has the even nibbles of eight, and then the odd.
    down_columns_interleaved,
  };

  Tensor words;
  Order order = Order::elements;
  unsigned bits = 8;
  /// What each packed code stands for. Without it, its number and `bias`.
  std::optional<Tensor> table;
  float bias = 0;
  /// For `down_columns`: one was taken from each code, as the first GPTQ format does to zeros.
  bool is_one_less = false;
};

/// `value = (code - zero) * scale + bias`. The three have one shape, of the codes' rank.
struct Scaling {
  Tensor scales;
  /// How many codes share a scale, along each dimension. Last blocks may be short.
  Shape block;
  std::optional<Tensor> zeros;
  std::optional<Tensor> biases;
  /// I32: for each column, which column of the scales it takes, in the place of the block's.
  std::optional<Tensor> groups;
  /// What the product is rounded to before a bias is added.
  DType product = DType::f32;
  /// `value = code / scale` instead, with no zeros, biases or groups.
  bool divides = false;
};

/// Decodes in F32 and rounds to the type's dtype. Throws `corrupt` if the shapes do not fit.
Tensor packed_tensor(TensorType type, Codes codes, std::optional<Scaling> scaling = std::nullopt);

/// Floats or whole numbers of any dtype, as F32.
Tensor as_floats(const Tensor& numbers);
/// One-dimensional.
Tensor float_tensor(const std::vector<float>& values);
/// What the sixteen codes of FP4 stand for.
Tensor e2m1_table();

}  // namespace tensorkeep
