#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// AWS's shared files, and the settings that they and the environment give.
namespace tensorkeep::remote {

/// A setting that is indented below another, as below `s3 =`, has the key "s3.name".
struct Section {
  std::map<std::string, std::string, std::less<>> values;

  bool has(std::string_view key) const { return values.contains(key); }
  /// Empty if it is not set.
  std::string operator[](std::string_view key) const;
};

/// The sections of an INI file, by their titles.
std::map<std::string, Section> parse_sections(std::string_view text);

/// Splits as a POSIX shell does, and expands nothing. Empty if a quotation has no end.
std::vector<std::string> shell_words(std::string_view text);

std::filesystem::path aws_config_file();
std::filesystem::path aws_credentials_file();
/// Those of boto 2, which Google's gsutil uses too.
std::vector<std::string> boto_files();

struct Profile {
  /// The one that the variables name, or the default one.
  static Profile chosen();
  static std::optional<Profile> named(const std::string& name);

  /// The variable if it is set, and otherwise the profile's `key`.
  std::string setting(const char* variable, std::string_view key) const;
  bool is_true(const char* variable, std::string_view key) const;

  std::string name;
  /// From both files, and from the `services` section that it names.
  Section settings;
  Section in_credentials_file;
};

}  // namespace tensorkeep::remote
