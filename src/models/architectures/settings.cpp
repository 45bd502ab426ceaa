#include "models/architectures/settings.hpp"

#include <cmath>
#include <limits>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::families {
namespace {

bool is_count(const EditableJson& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= 0 && number <= std::numeric_limits<std::int32_t>::max() &&
         number == std::floor(number);
}

bool is_real(const EditableJson& value) {
  return value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
}

}  // namespace

Settings::Settings(const EditableJson& object, std::string path, const char* owner)
    : path_(std::move(path)), owner_(owner) {
  if (!object.is_object()) return;
  for (const auto& [key, member] : object.items()) {
    values_.emplace(key, member);
    // Writers put null, `{}` or `[]` for a setting that is not used.
    if (!member.empty()) unread_.insert(key);
  }
}

void Settings::alias(const std::string& key, const std::string& other_name) {
  if (values_.contains(key) && !values_.contains(other_name)) return;
  spellings_[key] = other_name;
  auto stored = values_.extract(other_name);
  if (stored.empty()) return;
  if (const auto own = values_.find(key); own != values_.end() && own->second != stored.mapped()) {
    fail(ErrorCode::corrupt, "the config's {0}{1} and {0}{2} differ. Remove one of them", path_,
         key, other_name);
  }
  values_[key] = std::move(stored.mapped());
  if (unread_.erase(other_name) > 0) unread_.insert(key);
}

void Settings::set_default(const std::string& key, const EditableJson& value) {
  values_.try_emplace(key, value);
}

void Settings::fill(const std::string& key, EditableJson value) {
  if (EditableJson& own = values_[key]; own.is_null()) own = std::move(value);
}

const EditableJson& Settings::value(std::string_view key) const {
  static const EditableJson absent;
  if (const auto found = unread_.find(key); found != unread_.end()) unread_.erase(found);
  const auto found = values_.find(key);
  return found != values_.end() ? found->second : absent;
}

std::uint64_t Settings::count(std::string_view key) const {
  if (!is_count(value(key))) reject(key, "a whole number from 0 to 2,147,483,647");
  return value(key).get<std::uint64_t>();
}

std::uint64_t Settings::size(std::string_view key) const {
  if (!is_count(value(key)) || value(key) == 0) reject(key, "a size");
  return count(key);
}

double Settings::number(std::string_view key) const {
  if (!is_real(value(key))) reject(key, "a finite number");
  return value(key).get<double>();
}

bool Settings::flag(std::string_view key) const {
  if (has(key) && !value(key).is_boolean()) reject(key, "true or false");
  return value(key) == true;
}

std::string Settings::text(std::string_view key) const {
  if (!value(key).is_string()) reject(key, "text");
  return value(key).get<std::string>();
}

std::uint64_t Settings::count_or(std::string_view key, std::uint64_t absent) const {
  return has(key) ? count(key) : absent;
}

double Settings::number_or(std::string_view key, double absent) const {
  return has(key) ? number(key) : absent;
}

const EditableJson& Settings::list(std::string_view key, bool (*fits)(const EditableJson&),
                                   std::string_view expected) const {
  static const EditableJson none = EditableJson::array();
  const EditableJson& items = has(key) ? value(key) : none;
  if (!items.is_array() || !std::all_of(items.begin(), items.end(), fits)) reject(key, expected);
  return items;
}

std::vector<std::uint64_t> Settings::counts(std::string_view key) const {
  return list(key, is_count, "a list of whole numbers").get<std::vector<std::uint64_t>>();
}

std::vector<double> Settings::numbers(std::string_view key) const {
  return list(key, is_real, "a list of numbers").get<std::vector<double>>();
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  const auto is_text = [](const EditableJson& item) { return item.is_string(); };
  return list(key, is_text, "a list of text").get<std::vector<std::string>>();
}

Settings& Settings::inner(const std::string& key) {
  if (has(key) && !value(key).is_object()) reject(key, "an object");
  std::unique_ptr<Settings>& found = inner_[key];
  if (!found) found = std::make_unique<Settings>(value(key), path_of(key) + ".", owner_);
  return *found;
}

void Settings::ignore(Words keys) {
  keys.each([&](std::string_view key) { value(key); });
}

void Settings::ignore_all() {
  unread_.clear();
  inner_.clear();
}

void Settings::ignore_copies_of(const Settings& other) {
  std::erase_if(unread_, [&](const std::string& key) {
    const auto found = other.values_.find(key);
    return found != other.values_.end() && found->second == values_.at(key);
  });
}

std::vector<std::string> Settings::unread() const {
  std::vector<std::string> paths;
  paths.reserve(unread_.size());
  for (const std::string& key : unread_) paths.push_back(path_of(key));
  for (const auto& [key, settings] : inner_)
    std::ranges::move(settings->unread(), std::back_inserter(paths));
  return paths;
}

std::string Settings::path_of(std::string_view key) const {
  const auto spelling = spellings_.find(key);
  return path_ + (spelling != spellings_.end() ? spelling->second : std::string(key));
}

void Settings::reject(std::string_view key, std::string_view expected) const {
  fail(ErrorCode::corrupt, "in {}, {} must be {}", owner_, quote(path_of(key)), expected);
}

}  // namespace tensorkeep::families
