#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/pickle/tensors.hpp"
#include "formats/torch/torchao.hpp"

namespace tensorkeep::pickle {

/// Reads the tensors whose values are not stored as they are: torch's sparse and quantized ones,
/// and torchao's subclasses.
class EncodedReader {
 public:
  EncodedReader(TensorReader& reader, Collector& out);

  static bool is_encoded(Value value);
  /// Whether the options ask for their values.
  bool decodes() const { return decodes_; }
  /// Throws `unsupported` unless it `decodes`, and then says whether that would help.
  Tensor read(Value value);
  /// The attributes of the last tensor that only scale activations.
  const std::vector<std::string>& activation_scales() const { return activation_scales_; }

 private:
  /// The call that makes a tensor, inside any Parameter.
  struct Making {
    std::string maker;
    Value arguments;
    /// A subclass's full name, and its attributes.
    std::string type;
    Value attributes;
  };

  static Making making_of(Value value);
  Tensor decode(const Making& making);
  Tensor quantized(Value arguments);
  Tensor sparse(Value arguments);
  torch::DecodeFloats subclass(const Making& making, unsigned depth);
  void take_attributes(Value attributes, std::string_view except, torch::Subclass& out);

  TensorReader& reader_;
  Collector& out_;
  bool decodes_;
  std::vector<std::string> activation_scales_;
  /// Each read of a sparse tensor may go through all its parts, which views can make huge.
  std::uint64_t sparse_bytes_ = 0;
};

}  // namespace tensorkeep::pickle
