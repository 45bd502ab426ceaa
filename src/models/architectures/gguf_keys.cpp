#include "models/architectures/gguf_keys.hpp"

#include <fmt/ranges.h>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/architectures/family.hpp"

namespace tensorkeep::families {
namespace {

EditableJson as_list(const EditableJson& allowed) {
  return allowed.is_array() ? allowed : EditableJson::array({allowed});
}

void check_fixed(const Family& family, const GgufExport& out) {
  const EditableJson fixed = merged(family, &Family::fixed);
  for (const auto& [key, given] : fixed.items()) {
    if (given.is_object()) continue;
    const EditableJson allowed = as_list(given);
    const EditableJson& value = out.config.value(key);
    out.require(
        value.is_null() || std::find(allowed.begin(), allowed.end(), value) != allowed.end(), key,
        "only " + json_text(allowed.front()));
  }
}

}  // namespace

void GgufExport::require(bool holds, std::string_view key, std::string_view supported,
                         const Settings* settings) const {
  if (holds) return;
  const Settings& owner = settings != nullptr ? *settings : config;
  const EditableJson& value = owner.value(key);
  const std::string shown =
      value.is_string() ? quote(value.get<std::string>()) : abbreviate(json_text(value), 60);
  fail(ErrorCode::unsupported,
       "the config's {} is {}, which llama.cpp would not compute. It supports {}",
       printable(owner.path_of(key)), shown, supported);
}

GgufExport export_keys(const Family& family, const Layout& model, const Folder* folder,
                       Settings* outer) {
  GgufExport out{model, model.config, folder};
  out.outer = outer;
  check_fixed(family, out);
  const auto copy = [&](Words Family::* list, auto read) {
    each_pair(family, list, [&](const std::string& key, const std::string& gguf_key) {
      if (out.config.has(key)) out.keys[gguf_key] = (out.config.*read)(key);
    });
  };
  copy(&Family::counts, &Settings::count);
  copy(&Family::reals, &Settings::number);
  copy(&Family::flags, &Settings::flag);
  if (const auto write_others = inherited(family, &Family::to_gguf)) write_others(out);
  return out;
}

void import_keys(const Family& family, GgufImport& in) {
  const auto copy = [&](Words Family::* list, auto read) {
    each_pair(family, list, [&](const std::string& key, const std::string& gguf_key) {
      if (!in.keys.has(gguf_key) || in.config.contains(key)) return;
      const EditableJson& value = in.keys.value(gguf_key);
      if (!value.is_array()) {
        in.config[key] = (in.keys.*read)(gguf_key);
        return;
      }
      // A list has a value for each layer. Where those differ, it is the family's to read.
      if (!value.empty() && std::count(value.begin(), value.end(), value[0]) == std::ssize(value))
        in.config[key] = value[0];
    });
  };
  copy(&Family::counts, &Settings::count);
  copy(&Family::reals, &Settings::number);
  each_pair(family, &Family::flags, [&](const std::string& key, const std::string& gguf_key) {
    in.config[key] = in.keys.flag(gguf_key);
  });
  const EditableJson fixed = merged(family, &Family::fixed);
  for (const auto& [key, allowed] : fixed.items()) {
    if (!allowed.is_object()) in.config[key] = as_list(allowed).front();
  }
  if (const auto set_others = inherited(family, &Family::from_gguf)) set_others(in);
}

}  // namespace tensorkeep::families
