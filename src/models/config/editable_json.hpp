#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// JSON that is changed or written. JSON that is only read is a `JsonDocument`.
namespace tensorkeep {

/// Keeps the order of keys, so finding one takes time in proportion to their number.
using EditableJson = nlohmann::ordered_json;

/// Parses an object or a list in linear time, or throws `corrupt`. `role` is what the error calls
/// it. NaN, Infinity and very long integers come back out of `json_text` as they went in.
EditableJson parse_editable(std::string_view text, std::string_view role);

class JsonDocument;
/// NaN and Infinity become text.
EditableJson editable_copy(const JsonDocument& document);

/// Adds a member without looking for its key, which the object must not have.
void append_member(EditableJson& object, std::string key, EditableJson value);

/// On one line.
std::string json_text(const EditableJson& json);
/// Indented as Transformers writes its files, with a line feed at the end.
std::string json_file_text(const EditableJson& json);

}  // namespace tensorkeep
