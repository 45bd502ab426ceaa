#include "formats/keras/names.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::keras {
namespace {

constexpr std::size_t max_depth = 64;

/// "a/b/c" is "c" in "a/b".
std::pair<std::string, std::string> split_path(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string::npos) return {"", path};
  return {path.substr(0, slash), path.substr(slash + 1)};
}

/// Keras 1 and 2 store "<layer>/<the weight's own name>", and that name repeats the layer's.
class LegacyNames {
 public:
  explicit LegacyNames(const Contents& contents) {
    const hdf5::Object* weights = contents.group("model_weights");
    if (weights != nullptr) prefix_ = "model_weights/";
    // A long list is cut into layer_names0, layer_names1 and so on.
    for (const auto& [key, attribute] : (weights ? weights : contents.group(""))->attributes) {
      if (key.starts_with("layer_names"))
        layers_.insert(attribute.texts.begin(), attribute.texts.end());
    }
  }

  bool applies() const { return !layers_.empty(); }

  std::string name_of(std::string_view path) const {
    if (path.ends_with(":0")) path.remove_suffix(2);
    if (!path.starts_with(prefix_)) return std::string(path);
    path.remove_prefix(prefix_.size());
    // A layer's name may have slashes of its own.
    std::string layer;
    for (std::size_t end = path.find('/'), depth = 0; end < path.size() && depth < max_depth;
         end = path.find('/', end + 1), ++depth) {
      if (layers_.contains(path.substr(0, end))) layer = path.substr(0, end);
    }
    if (layer.empty()) return std::string(path);
    std::string_view weight = path.substr(layer.size());
    if (const std::size_t at = weight.find("/" + layer + "/"); at != std::string_view::npos)
      return layer += weight.substr(at + 1 + layer.size());
    // Keras 1 has "dense_W". In "block_out/kernel", that is the name of a layer inside.
    const bool is_prefixed = weight.starts_with("/" + layer + "_") &&
                             weight.find('/', layer.size() + 1) == std::string_view::npos;
    weight.remove_prefix(is_prefixed ? layer.size() + 2 : 1);
    return joined(layer, weight);
  }

 private:
  std::string prefix_;
  std::set<std::string, std::less<>> layers_;
};

bool is_layer_list(std::string_view group) {
  return group == "layers" || group == "_layer_checkpoint_dependencies";
}

/// Keras 3 stores "layers/<class>_<count>/vars/<number>", with the attributes that lead to a
/// layer in place of "layers/..." where no model lists it.
class NumberedNames {
 public:
  NumberedNames(const Contents& contents, const LayerConfig& model) : contents_(contents) {
    for (const auto& [path, group] : contents.groups()) {
      if (auto [parent, name] = split_path(path); !path.empty())
        children_[parent].insert(std::move(name));
    }
    for (const Entry& entry : contents.datasets()) ++counts_[split_path(entry.path).first];
    visit("", "", model, 0);
  }

  static bool applies(const Contents& contents) {
    const hdf5::Object* own = contents.group("vars");
    return own != nullptr &&
           (own->text("name") ||
            std::ranges::any_of(contents.group("")->links, is_layer_list, &hdf5::Link::name));
  }

  std::string name_of(const std::string& path) const {
    const auto [group, key] = split_path(path);
    const auto found = owners_.find(group);
    if (found == owners_.end()) return path;
    const auto& [name, variables, config] = found->second;
    const auto number = parse_count(key);
    const bool is_known =
        variables.size() == counts_.at(group) && number && *number < variables.size();
    return joined(name, is_known ? variables[*number] : key);
  }

  NumberedVariable variable_at(const std::string& path) const {
    const auto [group, key] = split_path(path);
    const auto found = owners_.find(group);
    if (found == owners_.end()) return {};
    const Owner& owner = found->second;
    const LayerConfig config = owner.config.is_known() ? owner.config : guess_at(group);
    const auto names = config.variables(counts_.at(group));
    const auto number = parse_count(key);
    return {dotted(owner.name), std::string(number && *number < names.size() ? names[*number] : ""),
            config.facts()};
  }

 private:
  /// A listed layer's group is named for its class. Any other layer may have its default name.
  LayerConfig guess_at(const std::string& variables) const {
    const auto [holder, own] = split_path(split_path(variables).first);
    if (is_layer_list(split_path(holder).second)) return LayerConfig::named_like(own);
    if (layout::is_among(own,
                         "query_dense key_dense value_dense output_dense _query_dense "
                         "_key_dense _value_dense _output_dense"))
      return LayerConfig::named_like("einsum_dense");
    return LayerConfig::named_like(contents_.group(variables)->text("name").value_or(""));
  }

  struct Owner {
    std::string name;
    std::vector<std::string_view> variables;
    LayerConfig config;
  };

  void visit(const std::string& path, const std::string& name, const LayerConfig& config,
             std::size_t depth) {
    constexpr std::size_t max_name_bytes = 1024;
    if (depth > max_depth || name.size() > max_name_bytes) return;
    for (const std::string& child : children_[path]) {
      const std::string inner = joined(path, child);
      if (child == "vars") {
        owners_[inner] = {name, config.variables(), config};
      } else if (is_layer_list(child)) {
        visit_layers(inner, name, config, depth + 1);
      } else {
        visit(inner, joined(name, child), config.part(child), depth + 1);
      }
    }
  }

  void visit_layers(const std::string& path, const std::string& name, const LayerConfig& model,
                    std::size_t depth) {
    const std::vector<LayerConfig> layers = model.layers();
    const auto by_group = match_by_order(layers, children_[path]);
    std::map<std::string_view, LayerConfig> by_name;
    for (const LayerConfig& layer : layers) by_name.emplace(layer.name(), layer);
    for (const std::string& child : children_[path]) {
      const std::string inner = joined(path, child);
      const hdf5::Object* variables = contents_.group(joined(inner, "vars"));
      // Recent releases store the layer's name.
      if (const auto stored = variables ? variables->text("name") : std::nullopt) {
        visit(inner, joined(name, *stored), by_name[*stored], depth + 1);
      } else if (const auto found = by_group.find(child); found != by_group.end()) {
        visit(inner, joined(name, found->second.name()), found->second, depth + 1);
      } else {
        visit(inner, joined(name, joined("layers", child)), {}, depth + 1);
      }
    }
  }

  /// The layers of one class are counted: dense, dense_1 and so on. One that was saved elsewhere
  /// may shift the count, so a class is matched only if each of its layers has a group.
  static std::map<std::string, LayerConfig> match_by_order(const std::vector<LayerConfig>& layers,
                                                           const std::set<std::string>& groups) {
    std::map<std::string, std::vector<LayerConfig>> classes;
    for (const LayerConfig& layer : layers) classes[layer.group_stem()].push_back(layer);
    std::map<std::string, LayerConfig> matches;
    for (const auto& each : classes) {
      const auto group = [&](std::size_t count) {
        return count == 0 ? each.first : fmt::format("{}_{}", each.first, count);
      };
      std::size_t stored = 0;
      while (groups.contains(group(stored))) ++stored;
      if (stored != each.second.size()) continue;
      for (std::size_t at = 0; at < stored; ++at) matches.emplace(group(at), each.second[at]);
    }
    return matches;
  }

  const Contents& contents_;
  std::map<std::string, std::set<std::string>> children_;
  /// By the path of a group of variables.
  std::map<std::string, std::size_t> counts_;
  std::map<std::string, Owner> owners_;
};

}  // namespace

std::vector<std::string> names_of(const Contents& contents, const LayerConfig& model) {
  const LegacyNames legacy(contents);
  std::optional<NumberedNames> numbered;
  if (NumberedNames::applies(contents)) numbered.emplace(contents, model);
  std::vector<std::string> names;
  std::map<std::string, std::size_t> uses;
  for (const Entry& entry : contents.datasets()) {
    names.push_back(dotted(numbered           ? numbered->name_of(entry.path)
                           : legacy.applies() ? legacy.name_of(entry.path)
                                              : entry.path));
    ++uses[names.back()];
  }
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (uses[names[at]] > 1) names[at] = dotted(contents.datasets()[at].path);
  }
  return names;
}

std::vector<NumberedVariable> numbered_variables(const Contents& contents,
                                                 const LayerConfig& model) {
  if (!NumberedNames::applies(contents)) return {};
  const NumberedNames names(contents, model);
  std::vector<NumberedVariable> variables;
  variables.reserve(contents.datasets().size());
  for (const Entry& entry : contents.datasets()) variables.push_back(names.variable_at(entry.path));
  return variables;
}

}  // namespace tensorkeep::keras
