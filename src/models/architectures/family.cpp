#include "models/architectures/family.hpp"

namespace tensorkeep::families {

std::vector<const Family*> lineage(const Family& family) {
  std::vector<const Family*> all;
  for (const Family* each = &family; each != nullptr; each = each->like)
    all.insert(all.begin(), each);
  return all;
}

void each_pair(const Family& family, Words Family::* list,
               const std::function<void(const std::string&, const std::string&)>& visit) {
  for (const Family* each : lineage(family)) {
    (each->*list).each([&](std::string_view pair) {
      const std::size_t sign = pair.find('=');
      visit(std::string(pair.substr(0, sign)), std::string(pair.substr(sign + 1)));
    });
  }
}

EditableJson merged(const Family& family, std::string_view Family::* json) {
  EditableJson all = EditableJson::object();
  for (const Family* each : lineage(family)) all.update(parse_editable(each->*json, "a family"));
  return all;
}

void prepare(const Family& family, Settings& settings) {
  each_pair(family, &Family::aliases,
            [&](const std::string& key, const std::string& other) { settings.alias(key, other); });
  const EditableJson defaults = merged(family, &Family::defaults);
  for (const auto& [key, value] : defaults.items()) settings.set_default(key, value);
}

const Family* find_family(std::string_view model_type) {
  for (const Family* family : all_families()) {
    if (family->model_types.contains(model_type)) return family;
  }
  return nullptr;
}

}  // namespace tensorkeep::families
