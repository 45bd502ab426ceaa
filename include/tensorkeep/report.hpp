#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

struct ConvertedTensor {
  std::string name;
  std::string input_name;
  TensorType type;
  /// Finite values that the cast found too large for the dtype.
  std::uint64_t overflowed = 0;
  /// Values that the cast turned into zero.
  std::uint64_t underflowed = 0;
};

struct QuantizedTensor {
  std::string name;
  std::string scheme;
  Shape shape;
  /// For each value, scales included.
  double bits = 0;
  /// The root mean square of the error, and that as a share of the values'. 0 in a dry run.
  double rms_error = 0;
  double relative_error = 0;
};

/// A remark on a tensor, a file, a setting or an option.
struct Note {
  /// It may be text from a file: escape it to show it.
  std::string name;
  std::string reason;
};

/// What became of a model, from `open_model` through every step to `save`.
struct Report {
  /// The input's format, such as "torch".
  std::string format;
  std::vector<ConvertedTensor> tensors;
  std::uint64_t bytes = 0;
  /// What was left out: the input holds it and the output does not, and no option asked for that.
  std::vector<Skipped> skipped;
  /// How many tensors the options left out.
  std::uint64_t deselected = 0;
  /// The files that were written beside the weights.
  std::vector<std::string> copied;
  /// As in `Model`.
  std::vector<std::string> unsafe_imports;
  /// The weights that were quantized.
  std::vector<QuantizedTensor> quantized;
  /// What was left alone, though a request covered it or it may no longer fit. Show these as
  /// warnings.
  std::vector<Note> left_alone = {};
  /// The settings, marks and names that were changed to match the weights.
  std::vector<Note> changed = {};
  /// The files of a GGUF output that has several: its parts, and its vision projector.
  std::vector<std::string> written = {};
};

}  // namespace tensorkeep
