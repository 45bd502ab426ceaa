#pragma once

#include <string>

namespace tensorkeep {

/// Code that a file would make a loader run, other than through a pickle's imports. Every field
/// but `kind` and `loader` holds the file's own text: escape it to show it.
struct CodeFinding {
  /// What sort of code it is, such as "keras_lambda". docs/scan-findings.md lists the kinds.
  std::string kind;
  /// What `ScanOptions::allow` matches, such as "modeling_own.Own" or "tf.raw_ops.ReadFile".
  std::string name;
  /// The loader that would run it, with the argument that lets it.
  std::string loader;
  /// Where in the file it is, such as "the layer 'scale'".
  std::string place = {};
  /// The file or the member that has it.
  std::string where = {};
  bool allowed = false;
};

}  // namespace tensorkeep
