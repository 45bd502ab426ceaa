#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tensorkeep {

/// How a table in text is laid out. What is not given is taken from the text, and is an error
/// where the text leaves it open.
struct TextOptions {
  /// A space stands for any run of spaces and tabs.
  std::optional<char> separator;
  /// A point or a comma.
  std::optional<char> decimal;
  /// Whether the first row names the columns.
  std::optional<bool> header;
  /// Whether the first column names the rows.
  std::optional<bool> index;
};

/// Whether tensors are compared with their checksums as they are read.
enum class Verify : std::uint8_t {
  never,
  if_present,
  /// A file with no checksums is an error.
  always,
};

/// An adapter, such as a LoRA, to merge into a model.
struct AdapterOptions {
  /// The path or URL of its file or folder.
  std::string location;
  /// Multiplies its effect.
  double scale = 1;
};

struct OpenOptions {
  /// One of `format_names`. If empty, the content decides.
  std::string format;
  /// Lists tensors that cannot be read, such as sparse ones, in `skipped` instead of throwing.
  bool skip_unsupported = false;
  /// The most that the tensors of one file may add up to, which views and compression can make
  /// more than the file. By default, `Limit::expansion` decides.
  std::optional<std::uint64_t> max_bytes;
  /// Turn it off to read only parts of a file.
  bool read_ahead = true;
  /// Gives float weights in the place of quantized ones and their scales.
  bool dequantize = false;
  TextOptions text = {};
  Verify verify = Verify::never;
  /// Such as "fp16", for a folder's `model.fp16.safetensors`. If empty, the main weights are taken.
  std::string variant = {};
  /// Merged in this order, as `apply_adapter` does. The other options are for the base alone.
  std::vector<AdapterOptions> adapters = {};
  /// Reads torch's sparse and quantized tensors, and torchao's pickled ones, which have no stored
  /// form to give. `dequantize` implies it. Set it alone to run the `dequantize` step later.
  bool decode_torch_tensors = false;
};

struct ModelFile {
  std::string name;
  std::uint64_t bytes = 0;
  bool has_checksums = false;
};

}  // namespace tensorkeep
