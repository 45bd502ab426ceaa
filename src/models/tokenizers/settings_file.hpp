#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/folder.hpp"
#include "core/json/document.hpp"
#include "models/config/words.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::tokenizers {

/// One of a tokenizer's JSON files, which reports what GGUF cannot hold of it.
class SettingsFile final : public JsonDocument {
 public:
  SettingsFile(std::string_view text, const std::string& name, std::vector<Skipped>& skipped);

  /// An empty object, if there is no such file.
  static std::unique_ptr<const SettingsFile> in(const Folder& folder, const std::string& name,
                                                std::vector<Skipped>& skipped);

  /// Reports a key, once.
  void remark(std::string_view key, std::string reason) const;
  void remark_unknown(std::string_view key) const;
  /// Reports the keys of the object at `path` that have a value and are not `known`.
  void check_keys(Json value, std::string_view path, Words known) const;

 private:
  std::string name_;
  std::vector<Skipped>& skipped_;
  mutable std::set<std::string, std::less<>> remarked_;
};

/// All of a text file, with a line feed for every end of a line as in Python, and without a byte
/// order mark. Throws unless it is UTF-8.
std::string read_utf8(const Source& file);

[[noreturn]] void refuse_tokenizer(std::string_view what);

}  // namespace tensorkeep::tokenizers
