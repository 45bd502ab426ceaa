#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor/packing.hpp"

namespace tensorkeep {

/// How the stored parts of a quantized weight lie along it, from which follows how they are cut. A
/// part that is not described stays whole. One that does not fit makes every cut an error.
class WeightLayout {
 public:
  /// Along one dimension, `weights` values of the weight take `stored` elements of a part.
  struct Ratio {
    std::uint64_t weights = 1;
    std::uint64_t stored = 1;

    bool operator==(const Ratio&) const = default;
  };
  /// For each dimension of the weight; empty where every share needs all of the part.
  using Ratios = std::vector<std::optional<Ratio>>;

  /// `shape` is the weight's, as floats.
  explicit WeightLayout(Shape shape = {}) : shape_(std::move(shape)) {}

  const Shape& shape() const { return shape_; }

  /// `part` has the shape `grid`, or has that flat, or with other dimensions of size 1. The first
  /// dimensions of `grid` are those of the weight.
  void add(const NamedTensor& part, const Shape& grid, Ratios ratios);
  /// An element for each value, or for each `last` along the last dimension.
  void add_codes(const NamedTensor& part, Ratio last);
  void add_codes(const NamedTensor& part) { add_codes(part, {1, 1}); }
  /// One number for all, or one for each block of this shape. Last blocks may be short.
  void add_blocks(const NamedTensor& part, const Shape& block);
  /// One number for all, or one for each index of `axis`.
  void add_along(const NamedTensor& part, std::size_t axis);
  /// A part that is made anew for the shape of each share.
  void add_description(std::string name, std::function<Tensor(const Shape& share)> describe);
  /// Makes a cut along `dimension`, or along any, an error with this cause.
  void refuse(std::string cause, std::optional<std::size_t> dimension = std::nullopt);

  /// Throws `unsupported` if the weight cannot be cut along `dimension`.
  std::vector<PartSplit> split(std::size_t dimension) const;

 private:
  struct Gridded {
    std::string name;
    Shape stored;
    Shape grid;
    Ratios ratios;

    bool operator==(const Gridded&) const = default;
  };
  struct Refusal {
    std::string cause;
    std::optional<std::size_t> dimension;
  };

  void refuse_shape(const NamedTensor& part);
  static PartSplit split_of(const Gridded& part, std::size_t dimension);

  Shape shape_;
  std::vector<Gridded> parts_;
  std::vector<PartSplit> descriptions_;
  std::vector<Refusal> refusals_;
};

}  // namespace tensorkeep
