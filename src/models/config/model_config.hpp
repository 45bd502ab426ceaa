#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/folder.hpp"
#include "core/json/document.hpp"
#include "models/config/words.hpp"
#include "tensorkeep/dtype.hpp"

namespace tensorkeep {

inline constexpr const char* config_name = "config.json";
inline constexpr const char* adapter_config_name = "adapter_config.json";
/// Lists the components of a Diffusers pipeline.
inline constexpr const char* pipeline_index_name = "model_index.json";
/// Ends the name under which an old config waits while the weights beside it are replaced.
inline constexpr const char* set_aside_ending = ".replaced";

/// A model's `config.json`, or another file of its settings. It records which keys were read, so
/// it is for one thread. `FolderEdit` changes such files.
class ModelConfig final : public JsonDocument {
 public:
  /// `file` is what messages call it.
  ModelConfig(std::string_view text, std::string file, ErrorCode code = ErrorCode::corrupt);

  /// Null if the folder is null, or has no such file.
  static std::unique_ptr<const ModelConfig> in(const Folder* folder,
                                               std::string_view name = config_name);

  const std::string& file() const { return file_; }
  /// Empty if it is not given.
  std::string_view model_type() const { return text_or(root(), "model_type"); }
  /// The float type that the model is loaded in, if it is given.
  std::optional<DType> dtype() const;

  /// The keys of `object` that have a value, were never read, and are not `harmless`.
  std::vector<std::string> unread(Json object, Words harmless) const;

 private:
  void on_read(std::string_view key) const override { read_.emplace(key); }

  std::string file_;
  mutable std::set<std::string, std::less<>> read_;
};

/// Writers put null, `{}` or `[]` for a setting that is not used.
bool is_unset(Json value);

}  // namespace tensorkeep
