#include "models/config/editable_json.hpp"

#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/json/document.hpp"
#include "core/platform/random.hpp"

namespace tensorkeep {
namespace {

/// Starts a string that stands for one of Python's numbers. No file can guess it.
const std::string& number_mark() {
  static const std::string mark = fmt::format("number-{:016x}:", platform::random_bits());
  return mark;
}

EditableJson editable(Json value) {
  using Type = simdjson::dom::element_type;
  switch (value.type()) {
    case Type::OBJECT: {
      EditableJson object = EditableJson::object();
      auto& members = object.get_ref<EditableJson::object_t&>();
      // Growing would copy every member, as their keys are constant.
      members.reserve(value.get_object().size());
      std::map<std::string_view, std::ptrdiff_t> positions;
      for (const auto [key, member] : value.get_object()) {
        // Of two members with one key, Python keeps the last.
        const auto [position, is_new] = positions.emplace(key, std::ssize(members));
        if (is_new) members.emplace_back(key, nullptr);
        (members.begin() + position->second)->second = editable(member);
      }
      return object;
    }
    case Type::ARRAY: {
      EditableJson list = EditableJson::array();
      for (const Json item : value.get_array()) list.push_back(editable(item));
      return list;
    }
    case Type::STRING:
      return value.get_string().value();
    case Type::INT64:
      return value.get_int64().value();
    case Type::UINT64:
      return value.get_uint64().value();
    case Type::DOUBLE:
      return value.get_double().value();
    case Type::BOOL:
      return value.get_bool().value();
    default:
      return nullptr;
  }
}

std::string with_numbers_restored(const std::string& text) {
  const std::string start = '"' + number_mark();
  std::string restored;
  std::size_t done = 0;
  for (std::size_t at = text.find(start); at != std::string::npos; at = text.find(start, done)) {
    const std::size_t word = at + start.size();
    const std::size_t end = text.find('"', word);
    restored.append(text, done, at - done).append(text, word, end - word);
    done = end + 1;
  }
  return restored.append(text, done);
}

std::string dumped(const EditableJson& json, int indent) {
  return with_numbers_restored(
      json.dump(indent, ' ', false, EditableJson::error_handler_t::replace));
}

}  // namespace

EditableJson parse_editable(std::string_view text, std::string_view role) {
  const std::string marked = with_python_numbers_replaced(
      without_byte_order_mark(text),
      [](std::string_view word) { return json_string(number_mark() + std::string(word)); });
  simdjson::dom::parser parser;
  Json root;
  const auto status = parser.parse(marked).get(root);
  if (status == simdjson::MEMALLOC) throw std::bad_alloc();
  if (status != simdjson::SUCCESS || !(root.is_object() || root.is_array())) {
    fail(ErrorCode::corrupt,
         "{} is cut off, or is not JSON in UTF-8: it can have no comments or trailing commas",
         role);
  }
  return editable(root);
}

EditableJson editable_copy(const JsonDocument& document) { return editable(document.root()); }

void append_member(EditableJson& object, std::string key, EditableJson value) {
  if (object.is_null()) object = EditableJson::object();
  object.get_ref<EditableJson::object_t&>().emplace_back(std::move(key), std::move(value));
}

std::string json_text(const EditableJson& json) { return dumped(json, -1); }

std::string json_file_text(const EditableJson& json) { return dumped(json, 2) + "\n"; }

}  // namespace tensorkeep
