#include "cli/json.hpp"

namespace tensorkeep::cli::json {
namespace {

std::string on_one_line(const Value& value) {
  return value.dump(-1, ' ', true, Value::error_handler_t::replace);
}

/// The library indents every level or none, and a line for each dimension of a shape is too many.
void append_lines(std::string& out, const Value& value, std::size_t depth) {
  if (depth == 2 || !value.is_structured() || value.empty()) {
    out += on_one_line(value);
    return;
  }
  const std::string indent = "\n" + std::string(2 * depth, ' ');
  out += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    out.append(item == value.begin() ? "" : ",").append(indent).append("  ");
    if (value.is_object()) out.append(on_one_line(item.key())).append(": ");
    append_lines(out, *item, depth + 1);
  }
  out.append(indent).append(value.is_object() ? "}" : "]");
}

}  // namespace

std::string text(const Value& value) {
  std::string out;
  append_lines(out, value, 0);
  return out + "\n";
}

Value metadata(const std::optional<Metadata>& metadata) {
  if (!metadata) return nullptr;
  Value pairs = Value::object();
  for (const auto& [key, value] : *metadata) append_member(pairs, key, value);
  return pairs;
}

}  // namespace tensorkeep::cli::json
