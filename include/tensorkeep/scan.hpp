#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/code_finding.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Something that unpickling would import. Its name is the file's text: escape it to show it.
struct PickleImport {
  std::string name;
  bool called = false;
  /// Whether it is on the built-in list of imports that only build data.
  bool harmless = false;
  /// The first file or member that has it.
  std::string where;
  /// Whether it is not harmless, but `ScanOptions::allow` passes it.
  bool allowed = false;
};

/// A file, or a member of an archive, that is of no kind that a scan reads.
struct Unexamined {
  std::string file;
  std::string reason;
};

enum class Verdict : std::uint8_t {
  /// None of the report's `checks` found anything that is not harmless or allowed.
  passed,
  /// Something was found, or the file could not be read to the end.
  failed,
  not_examined,
};

/// As the enumerator is named.
std::string_view verdict_name(Verdict verdict);

struct ScanReport {
  std::string file;
  /// Empty if the file is of no known format.
  std::string format;
  /// Sorted by name.
  std::vector<PickleImport> imports;
  /// Why the file could not be read to the end; empty if it could.
  std::string error;
  /// Code that is no pickle.
  std::vector<CodeFinding> findings = {};
  /// What was looked for, such as "pickle imports". Empty if nothing was examined.
  std::vector<std::string> checks = {};
  /// The file itself, or those of its members, that were not examined.
  std::vector<Unexamined> not_examined = {};

  /// False if the file failed. It is true of a file that was not examined: see `verdict`.
  bool is_harmless() const;
  Verdict verdict() const;
};

struct ScanOptions {
  /// Imports and findings to pass. An import is matched by its name or a glob, and a finding by
  /// its name or by "KIND:GLOB". docs/scan.md says what a glob never matches.
  std::vector<std::string> allow = {};
  /// The most that the members of one archive may add up to. By default, `Limit::expansion`
  /// decides.
  std::optional<std::uint64_t> max_bytes = {};
};

/// The names in a text file for `ScanOptions::allow`: one on each line, with comments after "#".
std::vector<std::string> read_allowed_names(const std::filesystem::path& location);

/// Says what code loading a file would run, and runs none of it. A fault of the file is reported,
/// not thrown.
ScanReport scan(const std::shared_ptr<const Source>& source);
ScanReport scan(const std::shared_ptr<const Source>& source, const ScanOptions& options);
/// One report for each file below a folder, or for a file and each that it leads to. An index of
/// shards stands for its shards.
std::vector<ScanReport> scan(const std::filesystem::path& location);
std::vector<ScanReport> scan(const std::filesystem::path& location, const ScanOptions& options);

}  // namespace tensorkeep
