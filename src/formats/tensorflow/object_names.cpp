#include "core/base/text.hpp"
#include "formats/tensorflow/tensorflow.hpp"

namespace tensorkeep::tensorflow {
namespace {

constexpr std::string_view attributes = "/.ATTRIBUTES/";
constexpr std::string_view slot = "/.OPTIMIZER_SLOT/";

/// In the name of an attribute, "." is written ".." and "/" is written ".S".
std::string unescaped(std::string_view path) {
  std::string name;
  while (!path.empty()) {
    std::size_t used = 1;
    if (path.starts_with(slot)) used = slot.size();
    if (path.starts_with("..") || path.starts_with(".S")) used = 2;
    name += path.starts_with(".S") ? '/' : path.front();
    path.remove_prefix(used);
  }
  return name;
}

}  // namespace

ObjectNames::ObjectNames(const Message& graph) {
  // "Variable" is what one is called that was given no name.
  std::map<std::string, std::uint64_t> uses{{"", 1}, {"Variable", 1}};
  graph.for_each(1, [&](const Message& object) {
    object.for_each(2, [&](const Message& value) {
      const std::string key = value.text(3);
      const std::string path = unescaped(key.substr(0, key.rfind(attributes)));
      const std::string& own = own_names_[key] = value.text(2);
      ++uses[own];
      // Nor may a variable take another's path for its name.
      if (path != own) ++uses[path];
    });
  });
  std::erase_if(own_names_, [&](const auto& each) { return uses[each.second] > 1; });
}

std::string ObjectNames::name_of(const std::string& key) const {
  const std::size_t end = key.rfind(attributes);
  if (end == std::string::npos) return key;
  const std::string path = unescaped(std::string_view(key).substr(0, end));
  const std::string attribute = key.substr(end + attributes.size());
  if (attribute != "VARIABLE_VALUE") return path + "/" + unescaped(attribute);
  // A place in a list, such as "variables/3", says less than the variable's own name.
  const bool is_in_list = parse_count(path.substr(path.rfind('/') + 1)).has_value();
  const auto own = own_names_.find(key);
  return is_in_list && own != own_names_.end() ? own->second : path;
}

std::string ObjectNames::own_name_of(const std::string& key) const {
  const auto own = own_names_.find(key);
  return own != own_names_.end() ? own->second : std::string();
}

}  // namespace tensorkeep::tensorflow
