#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"
#include "formats/onnx/layouts.hpp"
#include "formats/onnx/tensors.hpp"

namespace tensorkeep::onnx {

/// Ties quantized weights to their scales, so that a cast leaves those alone and a cut takes them
/// along. None can be decoded.
class ScaleMarker {
 public:
  ScaleMarker(const TensorReader& tensors, Collector& out) : tensors_(tensors), out_(out) {}

  /// The node's constant inputs have been added, under `prefix`.
  void visit(const std::string& prefix, const std::string& operation, const Message& node);
  /// Lists the weights, once every node has been visited.
  void finish();

 private:
  /// Several operators may read the same codes, each with scales of its own.
  struct Found {
    std::vector<std::string> parts;
    DType dtype;
    WeightLayout layout;
  };
  using Inputs = std::vector<std::string>;

  /// The stored tensor that a value of the graph is, or is a copy of.
  std::optional<NamedTensor> stored(const std::string& value) const;
  void mark_weight(const WeightOperator& known, const Inputs& inputs, const Message& node);
  void mark_scales(std::string_view operation, const Inputs& inputs);
  void mark_by_name();
  /// Null unless these are codes and a scale.
  WeightLayout* layout_for(const Operands& given, const Shape& shape);

  const TensorReader& tensors_;
  Collector& out_;
  std::vector<Found> found_;
  /// Into `found_`, by the name of the codes.
  std::map<std::string, std::size_t> positions_;
  /// The stored tensor behind each output of Identity and Cast.
  std::map<std::string, std::string> copies_;
  /// The matrices of MatMulInteger, whose scales go by columns.
  std::set<std::string> multiplied_;
};

}  // namespace tensorkeep::onnx
