#pragma once

#include <memory>
#include <vector>

#include "app/scan/entries.hpp"
#include "tensorkeep/code_finding.hpp"

namespace tensorkeep::scanning {

struct Members {
  /// A link is its target under its own name, as it would be once unpacked.
  std::vector<Entry> files;
  /// Members that would do harm as they are unpacked.
  std::vector<CodeFinding> findings;
};

Members members_of(const std::shared_ptr<const Source>& archive);

/// Python's `zipfile` reads an archive from its end, whatever comes before it. This is where such
/// an archive starts; empty if the file ends in none.
std::optional<std::uint64_t> start_of_trailing_zip(const std::shared_ptr<const Source>& file);

}  // namespace tensorkeep::scanning
