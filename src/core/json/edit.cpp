#include "core/json/edit.hpp"

#include <fmt/format.h>

#include <vector>

#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

/// The text of each member, with its key.
std::vector<std::string> members_of(std::string_view object) {
  std::vector<std::string> members;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < object.size(); ++at) {
    const char each = object[at];
    if (each == '"') {
      for (++at; at < object.size() && object[at] != '"'; ++at) at += object[at] == '\\' ? 1 : 0;
    } else if (each == '{' || each == '[') {
      if (++depth == 1) start = at + 1;
    } else if (((each == '}' || each == ']') && --depth == 0) || (each == ',' && depth == 1)) {
      const std::string_view member = trimmed(object.substr(start, at - start));
      if (!member.empty()) members.emplace_back(member);
      start = at + 1;
    }
  }
  return members;
}

}  // namespace

std::string with_member(std::string_view object, std::string_view key,
                        const std::optional<std::string>& value) {
  const std::string quoted = json_string(key);
  std::vector<std::string> members = members_of(object);
  std::erase_if(members, [&](const std::string& each) { return each.starts_with(quoted); });
  if (value) members.push_back(quoted + ": " + *value);
  return fmt::format("{{\n  {}\n}}\n", fmt::join(members, ",\n  "));
}

}  // namespace tensorkeep
