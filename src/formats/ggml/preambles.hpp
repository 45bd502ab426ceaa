#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "formats/containers/cursor.hpp"
#include "tensorkeep/checkpoint.hpp"

// What stands before the tensors in the files that GGUF replaced. Each program had its own.
namespace tensorkeep::ggml {

struct Preamble {
  Metadata metadata;
  /// The version of the block layouts: 2 is today's, from GGJT v3 on, and 1 is that of GGJT v2.
  std::uint32_t generation = 0;
  /// The alignment of each tensor's data.
  std::uint64_t alignment = 1;
  bool has_rwkv_types = false;
  /// Whisper's.
  std::optional<Tensor> mel_filters;
};

/// Reads from after the magic number, and throws `corrupt` if the file is not of its kind.
using ReadPreamble = Preamble (*)(Cursor&);

/// Those that a file with this start may have; none if it is no such file.
std::span<const ReadPreamble> preambles_for(std::string_view start);

}  // namespace tensorkeep::ggml
