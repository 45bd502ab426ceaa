#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/source.hpp"

namespace tensorkeep::fuzz {

/// Several files in one input, with no length for a change to break: `@open WHAT`, and then for
/// each file a line `@file NAME` and its bytes.
struct Bundle {
  struct File {
    std::string_view name;
    std::string_view bytes;
  };

  /// Empty for an input that is one plain file.
  static std::optional<Bundle> parse(std::string_view input);

  /// Empty if there is none.
  std::string_view bytes_of(std::string_view name) const;
  /// Replaces what is in the scratch folder, and returns the path of what to open.
  std::filesystem::path unpack() const;

  std::string_view what;
  std::vector<File> files;
};

/// The only place that a target writes to. It is removed at exit.
const std::filesystem::path& scratch_folder();

/// A copy of exactly that size, so that a sanitizer sees any read past it.
std::shared_ptr<const Source> source_of(std::string_view bytes);

}  // namespace tensorkeep::fuzz
