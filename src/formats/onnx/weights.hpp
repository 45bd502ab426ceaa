#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/onnx/decoders.hpp"

namespace tensorkeep::onnx {

/// The quantized weights of a model. Several operators may read the same codes, each with scales
/// of its own. Whatever cannot be decoded becomes the checkpoint's `quantization_fault`.
class WeightList {
 public:
  explicit WeightList(Collector& out) : out_(out) {}

  /// Adds the parts to their weight, and gives its layout; null unless they are codes and a scale.
  WeightLayout* add(const Operands& given, const Shape& shape);
  /// The same for a bias, whose scales belong to other tensors.
  WeightLayout* add_bias(const NamedTensor& codes, DType dtype);
  /// Says how `operation` turns codes that were added into floats. `read` may throw.
  void add_reading(std::string_view operation, const Operands& given,
                   const std::function<Reading()>& read, std::optional<DType> dtype = {});
  bool has(const std::string& codes) const { return positions_.contains(codes); }

  /// Says that these codes were the matrix of a Gemm, which the quantizer made a MatMul.
  void note_gemm(const std::string& codes) { from_gemms_.insert(codes); }

  /// Says that `operation` takes these codes, so that something must say how to decode them.
  void require(std::string_view operation, const std::string& codes);
  /// `codes` may be empty.
  void refuse(std::string_view operation, const std::string& codes, std::string_view cause);

  /// Gives the weights to the collector.
  void finish(const std::set<std::string>& activation_scales);

 private:
  struct Found {
    std::vector<std::string> parts;
    DType dtype;
    WeightLayout layout;
    std::optional<Reading> reading = {};
    /// The parts that `reading` is of.
    std::optional<Operands> operands = {};
  };

  Found& found_for(const NamedTensor& codes, DType dtype, const Shape& shape);
  Packing::FloatForm float_form(const Found& weight, std::set<std::string>& given_names) const;

  Collector& out_;
  std::vector<Found> found_;
  /// Into `found_`, by the name of the codes.
  std::map<std::string, std::size_t> positions_;
  /// The operator that takes each of these codes.
  std::map<std::string, std::string> required_;
  std::set<std::string> from_gemms_;
};

}  // namespace tensorkeep::onnx
