#pragma once

#include <string>
#include <vector>

#include "models/config/editable_json.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::cli::json {

using Value = EditableJson;

/// ASCII that is safe on a terminal, with a line for each row and a line feed at the end. Infinity
/// becomes null, and invalid UTF-8 becomes U+FFFD.
std::string text(const Value& value);

template <class Items, class Describe>
Value list_of(const Items& items, const Describe& describe) {
  Value list = Value::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

Value metadata(const std::optional<Metadata>& metadata);

/// For `Skipped` and `Note`.
template <class Entry>
Value reasons(const std::vector<Entry>& entries) {
  return list_of(entries, [](const Entry& entry) {
    return Value{{"name", entry.name}, {"reason", entry.reason}};
  });
}

}  // namespace tensorkeep::cli::json
