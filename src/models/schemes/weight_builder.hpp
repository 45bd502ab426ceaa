#pragma once

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor/packing.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::quant {

/// For each dimension of a weight, the axis of a part that follows it.
using Axes = std::vector<std::optional<PartSplit::Axis>>;

/// As the size of a block: one scale serves the whole dimension.
inline constexpr std::uint64_t whole = std::numeric_limits<std::uint64_t>::max();

/// The axes of a part with an element for each block.
Axes block_axes(const Shape& block);
/// The axes of a matrix part, if its two dimensions are the other way round.
Axes crossed(Axes axes);
/// The same, once codes of `bits` along one dimension of the weight are packed into words.
Axes packed(Axes axes, std::size_t dimension, unsigned bits, unsigned word_bits = 32);

/// A block of `size` along each row.
Shape row_block(std::size_t rank, std::uint64_t size);
/// Scales of U8 are bare exponents.
Tensor as_scales(const Tensor& stored);
enum class Global : std::uint8_t { multiplies, divides };
/// NVFP4's scales, as F32: those of the blocks, with the one number of the whole weight applied.
Tensor with_global_scale(const Tensor& scales, const Tensor& global, Global use);
/// A size from a config, where -1 stands for `whole`.
std::uint64_t group_size_of(double given);

QuantizedWeight transposed(QuantizedWeight weight);

/// Gathers the parts of one weight, whose names share a stem. The codes come first.
class WeightBuilder {
 public:
  WeightBuilder(const TensorMap& tensors, std::string_view stem) : tensors_(tensors), stem_(stem) {}

  /// Null if there is none. It does not become a part.
  const Tensor* find(std::string_view suffix) const;
  /// Throws if there is none.
  const Tensor& need(std::string_view suffix) const;
  /// `need`, and makes it a part.
  Tensor take(std::string_view suffix, Axes axes = {});
  /// A part that each share gets anew.
  Tensor take_description(std::string_view suffix,
                          std::function<Tensor(const Shape& share)> describe);
  /// The `g_idx` of a matrix, after its codes, scales and zeros, if it has one.
  std::optional<Tensor> take_groups(std::string_view suffix, std::uint64_t group_size);
  /// Records a setting that decides the values, and that the parts do not show.
  void depend_on(std::string_view setting) { reading_.append(setting).append(";"); }
  /// Changes how the parts are cut.
  void adjust(std::function<void(std::size_t dimension, std::vector<PartSplit>& parts)> change);

  QuantizedWeight finish(std::string name, std::string scheme, TensorType type,
                         std::function<Tensor(DType)> decode);
  QuantizedWeight finish(std::string name, std::string scheme, const TensorType& type, Codes codes,
                         Scaling scaling);

 private:
  const TensorMap& tensors_;
  std::string stem_;
  std::string reading_;
  std::vector<PartSplit> parts_;
  std::vector<Axes> axes_;
  std::function<void(std::size_t, std::vector<PartSplit>&)> change_;
};

}  // namespace tensorkeep::quant
