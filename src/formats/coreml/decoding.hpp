#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/collector.hpp"

// The ways in which Core ML compresses a weight. Each throws if the shapes do not fit.
namespace tensorkeep::coreml {

/// Gives a weight's values in a float dtype, lazily.
using Decode = std::function<Tensor(DType)>;

/// `(codes - zeros) * scales + biases`. The three have the rank of the codes, and each of their
/// dimensions divides the codes' into blocks.
Decode scaled(const Tensor& codes, const Tensor& scales, const std::optional<Tensor>& zeros,
              const std::optional<Tensor>& biases, const std::shared_ptr<DecodeCache>& cache);

/// One number, or one for each index of `axis`, as `scaled` takes them for codes of `shape`.
Tensor along_axis(const Tensor& numbers, const Shape& shape, std::size_t axis);

/// `tables` has a dimension for each of the U8 `indices`, which it divides into blocks, and then
/// those of a table: its entries and their length. An entry's values lie along `vector_axis`.
Decode looked_up(const Tensor& indices, const Tensor& tables, std::size_t vector_axis = 0);

/// One table, as `looked_up` takes it for indices of this rank.
Tensor single_table(const Tensor& entries, std::size_t rank);

/// `values` where the U8 `mask` is set, and zeros elsewhere.
Decode unmasked(const Tensor& values, const Tensor& mask, std::shared_ptr<DecodeCache> cache);

/// For the parts of `scaled`: the codes, and the others as they are stored. These lie along `axis`
/// if that is given, and otherwise have the rank of the codes.
WeightLayout scaled_layout(const NamedTensor& codes, const std::vector<NamedTensor>& numbers,
                           std::optional<std::size_t> axis);

/// For the parts of `looked_up`. Each share has the tables of its own blocks.
WeightLayout table_layout(const NamedTensor& indices, const NamedTensor& tables,
                          std::size_t vector_axis);

struct Decoding {
  std::string scheme;
  /// The names of tensors that were added, from that of the codes.
  std::vector<std::string> parts;
  /// The dtype of the floats.
  DType dtype;
  Decode decode;
  WeightLayout layout;
};

/// Says how the weight `name` is made of its parts. If `plan` throws, they stay as they are stored,
/// and the error is the checkpoint's `quantization_fault`.
void add_decoding(Collector& out, const std::string& name, const std::function<Decoding()>& plan);

}  // namespace tensorkeep::coreml
