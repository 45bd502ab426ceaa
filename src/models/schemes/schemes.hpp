#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/json/document.hpp"
#include "models/schemes/weight_builder.hpp"

// Each scheme says how stored tensors make up a weight.
namespace tensorkeep::quant {

/// What a model's config says of quantization.
struct Settings {
  std::unique_ptr<const JsonDocument> json;
  /// The `quantization_config`, if there is one.
  std::optional<Json> values;
  std::string method;
  std::string model_type;
  /// The model's.
  DType dtype = DType::f32;
};

/// The weight whose codes `entry` holds; empty if it holds none of this scheme's.
using Recognise = std::optional<QuantizedWeight> (*)(const Settings& settings,
                                                     const TensorMap& tensors,
                                                     const NamedTensor& entry);

std::optional<QuantizedWeight> recognise_fp8(const Settings&, const TensorMap&, const NamedTensor&);
std::optional<QuantizedWeight> recognise_mxfp4(const Settings&, const TensorMap&,
                                               const NamedTensor&);
std::optional<QuantizedWeight> recognise_gptq(const Settings&, const TensorMap&,
                                              const NamedTensor&);
std::optional<QuantizedWeight> recognise_awq(const Settings&, const TensorMap&, const NamedTensor&);
std::optional<QuantizedWeight> recognise_compressed_tensors(const Settings&, const TensorMap&,
                                                            const NamedTensor&);
std::optional<QuantizedWeight> recognise_bitsandbytes(const Settings&, const TensorMap&,
                                                      const NamedTensor&);
std::optional<QuantizedWeight> recognise_mlx(const Settings&, const TensorMap&, const NamedTensor&);

}  // namespace tensorkeep::quant
