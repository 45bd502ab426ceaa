#include "models/derive/follow_names.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "models/derive/follow_layers.hpp"
#include "models/schemes/settings.hpp"

namespace tensorkeep {
namespace {

// Transformers takes an entry of these as a name, or as a regular expression.
constexpr Words module_lists =
    "modules_to_not_convert modules_to_convert ignored_layers llm_int8_skip_modules "
    "modules_in_block_to_quantize block_name_to_quantize module_name_preceding_first_block "
    "quant_block_list to_quant_block_names";
// compressed-tensors marks a regular expression with "re:".
constexpr Words marked_lists = "ignore targets";
constexpr Words adapter_lists = "target_modules exclude_modules modules_to_save";
constexpr Words adapter_maps = "rank_pattern alpha_pattern trainable_token_indices";
// A loader builds a module that has no tensor, such as a tied head, and must still pass it over.
constexpr Words exempting_lists =
    "modules_to_not_convert ignored_layers llm_int8_skip_modules ignore exclude_modules";

constexpr const char* follows = "the modules that it names follow the tensors' names";

/// An entry as it is written: a mark, and then a pattern.
struct Pattern {
  std::string mark;
  std::string text;
  Naming naming;
};
using Reading = Pattern (*)(const std::string& entry);

bool looks_like_regex(const std::string& entry) {
  return entry.find_first_of(R"(\^$*+?([|)") != std::string::npos;
}

Pattern name_or_regex(const std::string& entry) {
  return {"", entry, looks_like_regex(entry) ? Naming::regex_start : Naming::plain};
}

Pattern marked_regex(const std::string& entry) {
  if (entry.starts_with("re:")) return {"re:", entry.substr(3), Naming::regex_start};
  return {"", entry, Naming::plain};
}

Pattern signed_regex(const std::string& entry) {
  const std::size_t mark = entry.starts_with("+:") || entry.starts_with("-:") ? 2 : 0;
  return {entry.substr(0, mark), entry.substr(mark), Naming::regex_start};
}

Pattern plain_name(const std::string& entry) { return {"", entry, Naming::plain}; }
Pattern whole_regex(const std::string& entry) { return {"", entry, Naming::regex_whole}; }

Pattern name_or_ending(const std::string& entry) {
  return {"", entry, looks_like_regex(entry) ? Naming::regex_end : Naming::plain};
}

/// Rewrites the entries of one file.
class Follower {
 public:
  Follower(FolderEdit& edit, std::string file, ModuleMoves& moves)
      : edit_(edit), file_(std::move(file)), moves_(moves) {}

  void in_config(EditableJson& config) {
    if (!config.is_object()) return;
    for (const auto& [key, value] : config.items()) {
      if (key == "text_config") in_config(value);
      if (key == "quantization" || quant::settings_keys.contains(key))
        in_settings(value, config.contains("quantization"));
    }
  }

  void in_settings(EditableJson& settings, bool is_mlx) {
    if (!settings.is_object()) return;
    if (is_mlx) {
      const auto is_module = [](const EditableJson& value) {
        return value.is_object() || value.is_boolean();
      };
      return in_keys(settings, plain_name, is_module);
    }
    for (const auto& [key, value] : settings.items()) {
      if (module_lists.contains(key)) {
        in_values(value, name_or_regex, exempting_lists.contains(key));
      } else if (marked_lists.contains(key)) {
        in_values(value, marked_regex, exempting_lists.contains(key));
      } else if (key == "dynamic") {
        in_keys(value, signed_regex);
      } else if (key != "meta") {
        in_settings(value, false);
      }
    }
  }

  void in_adapter_config(EditableJson& config) {
    for (const auto& [key, value] : config.items()) {
      if (adapter_lists.contains(key))
        in_values(value, value.is_string() ? whole_regex : plain_name,
                  exempting_lists.contains(key));
      if (adapter_maps.contains(key)) in_keys(value, name_or_ending);
    }
  }

 private:
  void leave_alone(const std::string& entry) {
    edit_.leave_alone(file_, fmt::format("its entry {} could not be made to follow the tensors' "
                                         "names. Check which modules it now matches",
                                         quote(entry)));
  }

  std::vector<std::string> followed(const std::string& entry, Reading read) {
    const Pattern pattern = read(entry);
    auto entries = moves_.follow(pattern.text, pattern.naming);
    if (!entries) {
      leave_alone(entry);
      return {entry};
    }
    for (std::string& each : *entries) each.insert(0, pattern.mark);
    return std::move(*entries);
  }

  /// One entry, or lists of them.
  void in_values(EditableJson& values, Reading read, bool is_exempting) {
    if (values.is_string()) {
      const std::vector<std::string> entries = followed(values.get<std::string>(), read);
      if (entries.size() == 1) values = entries.front();
      if (entries.size() > 1) leave_alone(values.get<std::string>());
    }
    if (!values.is_array()) return;
    EditableJson list = EditableJson::array();
    for (EditableJson& value : values) {
      if (!value.is_string()) {
        in_values(value, read, is_exempting);
        list.push_back(std::move(value));
        continue;
      }
      const std::string old = value.get<std::string>();
      const bool stays = is_exempting && moves_.is_left_out(old);
      for (std::string& entry : stays ? std::vector{old} : followed(old, read))
        list.push_back(std::move(entry));
    }
    values = std::move(list);
  }

  void in_keys(EditableJson& object, Reading read,
               bool (*is_module)(const EditableJson&) = nullptr) {
    if (!object.is_object()) return;
    EditableJson changed = EditableJson::object();
    std::set<std::string> keys;
    for (const auto& [key, value] : object.items()) {
      const bool is_entry = is_module == nullptr || is_module(value);
      for (std::string& entry : is_entry ? followed(key, read) : std::vector{key}) {
        if (keys.insert(entry).second) append_member(changed, std::move(entry), value);
      }
    }
    object = std::move(changed);
  }

  FolderEdit& edit_;
  std::string file_;
  ModuleMoves& moves_;
};

std::string own_module(const std::string& name) { return std::string(split_module(name).first); }

/// PEFT wraps the model twice, and keeps its matrices below the module that they adapt.
std::string adapted_module(const std::string& name) {
  constexpr std::string_view wrappers = "base_model.model.";
  const std::string inner = name.substr(name.starts_with(wrappers) ? wrappers.size() : 0);
  const std::size_t own = inner.find(".lora_");
  return own != std::string::npos ? inner.substr(0, own) : own_module(inner);
}

bool is_moved(const Move& move) { return move.after != move.before; }

std::string describe_misfit(const std::vector<Move>& moves) {
  const Move& example = *std::ranges::find_if(moves, is_moved);
  return fmt::format(
      "it describes the input's weights, and may no longer fit: {} of {} are renamed or left out, "
      "such as {}, which is {}",
      with_commas(std::ranges::count_if(moves, is_moved)), with_commas(moves.size()),
      quote(example.before), example.after ? "now " + quote(*example.after) : "left out");
}

}  // namespace

void follow_names(FolderEdit& edit, const std::string& subfolder, const std::vector<Move>& moves,
                  const ModuleMoves::Rename& rename) {
  if (std::ranges::none_of(moves, is_moved)) return;
  ModuleMoves modules(moves, own_module, rename);
  const std::string config = path_in(subfolder, config_name);
  edit.change_json(config, follows,
                   [&](EditableJson& json) { Follower(edit, config, modules).in_config(json); });
  quant::settings_files.each([&](std::string_view name) {
    const std::string file = path_in(subfolder, name);
    edit.change_json(file, follows, [&](EditableJson& json) {
      Follower(edit, file, modules).in_settings(json, false);
    });
  });
  const std::string adapter = path_in(subfolder, adapter_config_name);
  edit.change_json(adapter, follows, [&](EditableJson& json) {
    ModuleMoves adapted(moves, adapted_module, nullptr);
    Follower(edit, adapter, adapted).in_adapter_config(json);
  });
  const std::vector<LayerStack> stacks = layer_stacks(moves, {});
  auto unexplained = static_cast<std::size_t>(std::ranges::count_if(moves, is_moved));
  for (const LayerStack* stack : follow_layers(edit, config, stacks))
    unexplained -= stack->moved_with_layers;
  if (unexplained > 0 && edit.has(config)) edit.leave_alone(config, describe_misfit(moves));
  if (edit.has(adapter)) edit.leave_alone(adapter, describe_misfit(moves));
}

}  // namespace tensorkeep
