#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "models/config/editable_json.hpp"
#include "models/schemes/encoders.hpp"

namespace tensorkeep::quant {

/// How the weights of one model are quantized.
struct Encoder {
  /// Turns a float matrix, outputs first, into lazy tensors that are named by their suffixes.
  std::function<std::vector<NamedTensor>(const NamedTensor& weight, const Tally& tally)> encode;
  /// The `quantization_config`.
  EditableJson settings;
};

/// One way to write a scheme.
struct Writer {
  /// As `quantize` takes it.
  std::string_view name;
  /// `weights` are all that will be encoded, and `float_modules` those of the other matrices.
  Encoder (*start)(std::span<const NamedTensor> weights,
                   const std::vector<std::string>& float_modules);
  /// Whether loaders take it for layers that store their inputs first, as GPT-2's do.
  bool takes_inputs_first = false;
};

/// Null if no scheme has a writer of that name.
const Writer* find_writer(std::string_view name);
/// Sorted.
std::vector<std::string_view> writer_names();

}  // namespace tensorkeep::quant
