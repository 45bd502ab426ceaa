#include "app/merge_files.hpp"

#include <fmt/ranges.h>

#include <map>

#include "app/other_files.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/config/editable_json.hpp"
#include "models/config/words.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {
namespace {

/// These say how a model was saved, and not what it computes.
constexpr Words incidental_settings =
    "_name_or_path name_or_path transformers_version _diffusers_version __version__ dtype "
    "torch_dtype use_cache";

/// A longer file is compared only by its bytes.
constexpr std::uint64_t largest_parsed = mib;

bool have_same_bytes(const Source& left, const Source& right) {
  if (left.size() != right.size()) return false;
  for (std::uint64_t at = 0; at < left.size(); at += 4 * mib) {
    if (peek(left, at, 4 * mib) != peek(right, at, 4 * mib)) return false;
  }
  return true;
}

void add_settings(const EditableJson& object, const std::string& prefix,
                  std::map<std::string, std::string>& settings) {
  for (const auto& [key, value] : object.items()) {
    if (incidental_settings.contains(key) || value.is_null()) continue;
    if (value.is_object()) {
      add_settings(value, prefix + key + ".", settings);
    } else {
      settings.emplace(prefix + key, json_text(value));
    }
  }
}

/// Empty unless the file is a JSON object.
std::optional<std::map<std::string, std::string>> settings_in(const Source& file) {
  if (file.size() > largest_parsed) return std::nullopt;
  try {
    const EditableJson json = parse_editable(read_text(file), "the file");
    if (!json.is_object()) return std::nullopt;
    std::map<std::string, std::string> settings;
    add_settings(json, "", settings);
    return settings;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    return std::nullopt;
  }
}

/// How two files differ, to follow "differs"; empty if nothing that matters does.
std::optional<std::string> difference_between(const Source& ours, const Source& theirs) {
  constexpr std::size_t shown = 5;
  if (have_same_bytes(ours, theirs)) return std::nullopt;
  const auto left = settings_in(ours);
  auto right = left ? settings_in(theirs) : std::nullopt;
  if (!right) return "";
  std::vector<std::string> keys;
  for (const auto& [key, value] : *left) {
    const auto same = right->extract(key);
    if (!same || same.mapped() != value) keys.push_back(quote(key));
  }
  for (const auto& [key, value] : *right) keys.push_back(quote(key));
  if (keys.empty()) return std::nullopt;
  const std::size_t count = keys.size();
  keys.resize(std::min(count, shown));
  return fmt::format(" in {}{}", fmt::join(keys, ", "),
                     count > shown ? fmt::format(" and {} more", with_commas(count - shown)) : "");
}

}  // namespace

void report_differing_files(const Model& first, const Model& other, Model& merged) {
  const OtherFiles ours = other_files_of(first);
  const OtherFiles theirs = other_files_of(other);
  const std::string label = printable(history_of(other).input.name);
  std::vector<Note>& warnings = change_history(merged).left_alone;
  for (const std::string& name : theirs.names) {
    if (std::ranges::count(ours.names, name) == 0) {
      merged.checkpoint.skipped.push_back(
          {name, fmt::format("it is a file of {}, and only the first model's are copied", label)});
    } else if (const auto how =
                   difference_between(*first.folder->open(name), *other.folder->open(name))) {
      warnings.push_back(
          {name, fmt::format("the first model's is used, and that of {} differs{}", label, *how)});
    }
  }
  for (const Skipped& entry : theirs.skipped) {
    if (std::ranges::count(ours.skipped, entry.name, &Skipped::name) == 0)
      merged.checkpoint.skipped.push_back(
          {entry.name, fmt::format("{} (in {})", entry.reason, label)});
  }
  for (const std::string& path : theirs.modules) {
    if (std::ranges::count(ours.modules, path) > 0) continue;
    warnings.push_back(
        {path, fmt::format("this module of {} is left out, as the first model has none", label)});
  }
}

}  // namespace tensorkeep
