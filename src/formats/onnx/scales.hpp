#pragma once

#include <set>
#include <string>

#include "formats/collector.hpp"
#include "formats/containers/protobuf.hpp"
#include "formats/onnx/tensors.hpp"

namespace tensorkeep::onnx {

/// Ties quantized weights to their scales, so that a cast leaves those alone. None can be decoded.
class ScaleMarker {
 public:
  ScaleMarker(const TensorReader& tensors, Collector& out) : tensors_(tensors), out_(out) {}

  /// The node's constant inputs have been added, under `prefix`.
  void visit(const std::string& prefix, const std::string& operation, const Message& node);
  /// ONNX Runtime's quantizer applies some scales by a plain Mul, so only their names tell.
  void mark_by_name();

 private:
  /// `codes` is the name of a tensor, and the others may be.
  void mark(const std::string& codes, const std::string& scale, const std::string& zero,
            Shape shape);

  const TensorReader& tensors_;
  Collector& out_;
  std::set<std::string> marked_;
};

}  // namespace tensorkeep::onnx
