#pragma once

#include <string>
#include <vector>

namespace tensorkeep {

/// A row of the table of families, for people. Each has a plan, and can be quantized.
struct FamilyDescription {
  std::string title;
  std::vector<std::string> model_types;
  /// llama.cpp's name for it; empty if it cannot be written as GGUF.
  std::string gguf;
  bool has_projector = false;
  std::string caveat;
};

std::vector<FamilyDescription> describe_families();

}  // namespace tensorkeep
