#pragma once

#include <string_view>

#include "formats/importers.hpp"

namespace tensorkeep {

struct Format {
  std::string_view name;
  /// `start` is the file's first 512 bytes.
  bool (*probe)(const SourcePtr& source, std::string_view start);
  void (*import)(const SourcePtr& source, Collector& out);
  bool has_pickles = false;
};

/// By its name or, if that is empty, by the content. What nothing claims is left to the
/// safetensors reader, which says best what a stray file is.
const Format& find_format(const SourcePtr& source, std::string_view name);

/// Whether an import is on the short list of those that only build data.
bool is_harmless(std::string_view name, const pickle::Import& use);

}  // namespace tensorkeep
