#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "models/config/editable_json.hpp"
#include "models/config/words.hpp"

namespace tensorkeep::families {

/// One object of a config, over the defaults of its class. It records which keys were read, so that
/// the rest can be reported. A reading of the wrong type throws, and names the key.
class Settings {
 public:
  /// `path` is what precedes a key in messages, such as "text_config.", and `owner` what has it.
  explicit Settings(const EditableJson& object, std::string path = {},
                    const char* owner = "the config");

  /// Makes a value that is stored under `other_name` readable as `key`.
  void alias(const std::string& key, const std::string& other_name);
  /// For a key that the config does not have. A null in the config stays.
  void set_default(const std::string& key, const EditableJson& value);
  /// For a key that is absent or null.
  void fill(const std::string& key, EditableJson value);

  /// Null if it is absent.
  const EditableJson& value(std::string_view key) const;
  bool has(std::string_view key) const { return !value(key).is_null(); }
  /// From 0 to 2^31 - 1, which is what llama.cpp can hold.
  std::uint64_t count(std::string_view key) const;
  /// The same, from 1.
  std::uint64_t size(std::string_view key) const;
  double number(std::string_view key) const;
  /// False if it is absent.
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;
  std::uint64_t count_or(std::string_view key, std::uint64_t absent) const;
  double number_or(std::string_view key, double absent) const;
  // These are empty if the key is absent.
  std::vector<std::uint64_t> counts(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  /// The object under `key`, which is empty if there is none. Its unread keys are listed with ours.
  Settings& inner(const std::string& key);

  void ignore(Words keys);
  void ignore_all();
  /// Ignores the keys that `other` has with the same value.
  void ignore_copies_of(const Settings& other);
  /// The paths of the config's own keys that have a value, and were neither read nor ignored.
  std::vector<std::string> unread() const;

  /// As the config spells it.
  std::string path_of(std::string_view key) const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected) const;

 private:
  const EditableJson& list(std::string_view key, bool (*fits)(const EditableJson&),
                           std::string_view expected) const;

  std::string path_;
  const char* owner_;
  std::map<std::string, EditableJson, std::less<>> values_;
  std::map<std::string, std::string, std::less<>> spellings_;
  std::map<std::string, std::unique_ptr<Settings>> inner_;
  mutable std::set<std::string, std::less<>> unread_;
};

}  // namespace tensorkeep::families
