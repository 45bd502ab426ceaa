#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Something that unpickling would import. Its name is the file's text: escape it to show it.
struct PickleImport {
  std::string name;
  bool called = false;
  bool harmless = false;
  /// The first file or member that has it.
  std::string where;
};

struct ScanReport {
  std::string file;
  /// Empty if the file is of no known format.
  std::string format;
  /// Sorted by name.
  std::vector<PickleImport> imports;
  /// Why the file could not be read to the end; empty if it could.
  std::string error;

  bool is_harmless() const;
};

/// Says what `torch.load`, `pickle.load` or `numpy.load` would import, and runs none of it. A
/// fault of the file is reported, not thrown.
ScanReport scan(const std::shared_ptr<const Source>& source);
/// One report for a file, or one for each shard of an index or each file of weights in a folder.
std::vector<ScanReport> scan(const std::filesystem::path& location);

}  // namespace tensorkeep
