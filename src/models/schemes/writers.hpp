#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "models/config/editable_json.hpp"
#include "models/schemes/encoders.hpp"
#include "models/schemes/float_modules.hpp"

namespace tensorkeep::quant {

/// A float weight to encode, with its outputs first.
struct Matrix {
  std::string name;
  Tensor tensor;
  /// The same text for the weights that a server joins; otherwise empty.
  std::string fused_group;
};

/// How the weights of one model are quantized.
struct Encoder {
  /// Gives lazy tensors, which are named by what follows the name of the matrix's module.
  std::function<std::vector<NamedTensor>(const Matrix& weight, const Tally& tally)> encode;
  /// The `quantization_config`; null if the tensors describe themselves.
  EditableJson settings;
};

/// Who loads a scheme, which decides what can be written in it.
enum class Loader : std::uint8_t { compressed_tensors, fp8, bitsandbytes, gpt_oss, comfyui };

/// One way to write a scheme.
struct Writer {
  /// As `quantize` takes it.
  std::string_view name;
  /// `weights` are all that will be encoded.
  Encoder (*start)(std::span<const Matrix> weights, const FloatModules& floats);
  Loader loader;
};

extern const Writer fp8_writer;
extern const Writer fp8_block_writer;
extern const Writer fp8_comfy_writer;
extern const Writer mxfp4_writer;
extern const Writer nvfp4_writer;
extern const Writer nf4_writer;
/// It takes the place of `mxfp4_writer` for gpt-oss, and encodes only fused experts.
extern const Writer gpt_oss_writer;

/// The size of `fp8-block`'s blocks: the largest that all but a small share of the values allow.
/// The weights that it does not fit must be left out of those that are encoded.
std::uint64_t fp8_block_size(std::span<const Matrix> weights);

/// Null if no scheme has a writer of that name.
const Writer* find_writer(std::string_view name);
/// Sorted.
std::vector<std::string_view> writer_names();

}  // namespace tensorkeep::quant
