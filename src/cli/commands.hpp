#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/convert.hpp"
#include "tensorkeep/ranks.hpp"
#include "tensorkeep/scan.hpp"

// The commands, apart from parsing their arguments. Each returns its exit status.
namespace tensorkeep::cli {

inline constexpr int exit_success = 0;
inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;
/// Only from `scan --strict`.
inline constexpr int exit_not_examined = 3;

struct InspectArguments {
  std::string file;
  OpenOptions input;
  bool all = false;
  bool stats = false;
  bool json = false;
};
int inspect(const InspectArguments& arguments);

struct VerifyArguments {
  std::vector<std::string> files;
  OpenOptions input{.verify = Verify::if_present};
};
int verify(const VerifyArguments& arguments);

struct HashArguments {
  std::vector<std::string> files;
  OpenOptions input;
};
int hash(const HashArguments& arguments);

struct ConvertArguments {
  std::string input;
  std::string output;
  ConvertOptions options;
  bool json = false;
};
int convert(const ConvertArguments& arguments);

struct MergeArguments {
  std::vector<std::string> inputs;
  MergeOptions merging;
  /// All but its `input`.
  ConvertArguments conversion;
};
int merge(const MergeArguments& arguments);

struct SplitArguments {
  std::string input;
  std::string output;
  /// A JSON file; empty for the built-in plan.
  std::string plan;
  SplitOptions options;
  bool json = false;
};
int split(const SplitArguments& arguments);

struct ScanArguments {
  std::vector<std::string> files;
  ScanOptions options;
  std::vector<std::string> allow_files;
  bool strict = false;
  bool json = false;
};
int scan(const ScanArguments& arguments);

struct DiffArguments {
  std::string left;
  std::string right;
  OpenOptions input;
  /// Its `root`, `include`, `exclude` and `rename` apply to `left`.
  ConvertOptions selection;
  bool selects_both = false;
  std::vector<AdapterOptions> left_adapters;
  double atol = 0;
  double rtol = 0;
  bool json = false;
};
int diff(const DiffArguments& arguments);

struct FormatsArguments {
  bool json = false;
};
int formats(const FormatsArguments& arguments);
int list_families(const FormatsArguments& arguments);

struct OptionUsage {
  /// With its dashes.
  std::string name;
  std::string summary;
  bool takes_value = false;
  /// Empty if the value can be anything.
  std::vector<std::string> choices;
};
struct CommandUsage {
  std::string name;
  std::string summary;
  std::vector<OptionUsage> options;
};
struct CompletionsArguments {
  std::string shell;
  std::vector<CommandUsage> commands;
};
int completions(const CompletionsArguments& arguments);

struct MetadataArguments {
  std::string file;
  OpenOptions input;
  std::optional<std::string> get;
  /// An empty value removes its key.
  std::map<std::string, std::optional<std::string>> changes;
  bool json = false;
};
int metadata(const MetadataArguments& arguments);

}  // namespace tensorkeep::cli
