#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/config/editable_json.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep::adapters {

/// PEFT's `rank_pattern` or `alpha_pattern`: the first key that matches a module's end decides.
class PatternTable {
 public:
  void add(const std::string& pattern, double value);
  std::optional<double> find(const std::string& module) const;

 private:
  struct Entry {
    std::function<bool(const std::string&)> matches;
    double value;
  };

  std::vector<Entry> entries_;
  std::size_t regex_bytes_ = 0;
};

/// One config of PEFT. Making one throws for a kind of adapter that is not applied.
class LoraSettings {
 public:
  /// Settings that are not known are added to `left_alone`.
  LoraSettings(const EditableJson& config, std::vector<Note>& left_alone);

  /// What the product of this rank is multiplied by. Throws if the config gives another rank.
  double scale_of(const std::string& module, std::uint64_t rank) const;
  /// Whether the tensor is of a module that was copied and trained whole.
  bool saves_whole(std::string_view tensor) const;
  /// The rows that are trained in this module; null if the config gives none.
  const std::vector<std::uint64_t>* tokens_of(std::string_view module) const;
  bool has_whole_modules() const { return !whole_modules_.empty(); }
  bool has_tokens() const { return !tokens_.empty(); }

  bool fan_in_fan_out = false;
  bool has_dora = false;
  std::string task;
  /// Such as "0.19.1"; empty for a release before 0.18.
  std::string version;
  std::vector<std::string> target_parameters;

 private:
  double rank_ = 8;
  double alpha_ = 8;
  bool is_rank_stabilized_ = false;
  PatternTable ranks_;
  PatternTable alphas_;
  std::vector<std::string> whole_modules_;
  /// By the end of the module's name, which is empty for any module.
  std::map<std::string, std::vector<std::uint64_t>> tokens_;
};

/// By the prefix of the names that they are for: "" for `adapter_config.json`, and such as "unet."
/// for those that Diffusers keeps in the metadata. Empty if the adapter has no config.
std::map<std::string, LoraSettings> settings_of(const Model& adapter,
                                                std::vector<Note>& left_alone);

/// Whether the `adapter_config.json` and the tokenizer in the adapter's folder would be its own.
bool owns_folder(const Model& adapter);

}  // namespace tensorkeep::adapters
