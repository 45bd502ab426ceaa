#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"
#include "formats/onnx/flow.hpp"
#include "formats/onnx/tensors.hpp"
#include "formats/onnx/weights.hpp"

namespace tensorkeep::onnx {

/// Ties quantized weights to their scales, so that they can be decoded, a cast leaves the scales
/// alone, and a cut takes them along.
class ScaleMarker {
 public:
  ScaleMarker(const TensorReader& tensors, Collector& out)
      : tensors_(tensors), out_(out), flow_(tensors, out), weights_(out) {}

  /// The node's constant inputs have been added, under `prefix`.
  void visit(const std::string& prefix, const std::string& operation, const Message& node);
  /// Lists the weights, once every node has been visited.
  void finish();

 private:
  struct Inputs : std::vector<std::string> {
    /// Empty for one that is left out.
    std::string get(std::optional<std::size_t> at) const {
      return at && *at < size() ? (*this)[*at] : std::string();
    }
  };
  /// Codes that MatMulInteger or ConvInteger takes. A later Mul applies their scale.
  struct IntegerUse {
    std::string operation;
    Flow::Origin codes;
    std::optional<NamedTensor> zero;
    bool has_computed_zero;
    /// Whether there may be a scale for each column.
    bool has_columns;
    std::optional<NamedTensor> scale = {};
  };

  void mark_inputs(std::string_view operation, const Inputs& inputs);
  void mark_weight(const WeightOperator& known, const Inputs& inputs, const Message& node,
                   bool is_in_function);
  void mark_bias(std::string_view operation, const Inputs& inputs, const Message& node);
  void note_integers(const std::string& operation, const Inputs& inputs, const std::string& output);
  void follow_integers(std::string_view operation, const Inputs& inputs,
                       const std::vector<std::string>& outputs);
  void mark_integers(const IntegerUse& use);
  void mark_by_name();

  const TensorReader& tensors_;
  Collector& out_;
  Flow flow_;
  WeightList weights_;
  bool has_quantized_operators_ = false;
  std::vector<IntegerUse> integer_uses_;
  /// Into `integer_uses_`, by the values that hold their unscaled results.
  std::map<std::string, std::size_t> unscaled_;
  /// The scales that DynamicQuantizeLinear computes, and the stored factor of a product with one.
  std::set<std::string> computed_scales_;
  std::map<std::string, NamedTensor> factors_;
  /// Stored tensors that some node takes as a scale or a zero point, and as anything else.
  std::set<std::string> used_as_scales_;
  std::set<std::string> used_otherwise_;
};

}  // namespace tensorkeep::onnx
