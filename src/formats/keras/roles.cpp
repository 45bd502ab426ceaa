#include "formats/keras/roles.hpp"

#include <algorithm>
#include <optional>

#include "core/base/text.hpp"
#include "formats/keras/names.hpp"

namespace tensorkeep::keras {
namespace {

using layout::has_text;

void parse_config(std::string_view text, std::optional<JsonDocument>& document) {
  try {
    if (!text.empty()) document.emplace(text, "the config", ErrorCode::corrupt);
  } catch (const Error&) {
    // The weights are then placed by their names.
    document.reset();
  }
}

/// The dots of "layer_._0" are not those between layers.
std::vector<std::string> path_of_name(const std::string& name) {
  std::vector<std::string> path;
  for (std::string& part : layout::parts_of(name, '.')) {
    if (!path.empty() && path.back().ends_with('_') && part.starts_with('_')) {
      path.back() += "." + part;
    } else {
      path.push_back(std::move(part));
    }
  }
  return path;
}

/// The path is the layer that saved it, the model, and then the variable's own path. A tied weight
/// is saved by each layer that uses it.
void add_transformers_variable(std::string_view dataset, const std::string& stored,
                               layout::Layers& layers, layout::Placer& out) {
  if (dataset.ends_with(":0")) dataset.remove_suffix(2);
  const std::vector<std::string> path = layout::parts_of(dataset, '/');
  if (path.size() < 3) return;
  const std::string module = module_at({path.begin() + 2, path.end() - 1});
  if (!layout::add_variable(layers, module, path.back(), stored))
    out.drop(stored, "a copy of " + quote(layers[module].variables[path.back()]));
}

void place_contents(const Contents& contents, const std::string& config, layout::Placer& out) {
  std::optional<JsonDocument> document;
  parse_config(config, document);
  const LayerConfig model = document ? LayerConfig(document->root()) : LayerConfig();
  const std::vector<std::string> names = names_of(contents, model);
  const std::vector<NumberedVariable> numbered = numbered_variables(contents, model);
  const hdf5::Object& root = *contents.group("");
  KnownLayers known;
  known.add(root.text("model_config").value_or(config));
  known.advise(out);

  layout::Layers layers;
  const bool is_transformers = numbered.empty() && contents.group("model_weights") == nullptr &&
                               std::ranges::any_of(contents.datasets(), [](const Entry& entry) {
                                 return has_text(entry.path, "_._");
                               });
  for (std::size_t at = 0; at < names.size(); ++at) {
    std::vector<std::string> path = path_of_name(names[at]);
    if (path.empty()) continue;
    if (!numbered.empty() && !numbered[at].name.empty()) path.back() = numbered[at].name;
    if (is_training_state(path)) {
      out.drop(names[at], layout::training_reason);
    } else if (!numbered.empty() && numbered[at].name.empty()) {
      out.leave(names[at], "Keras stores it by number, and the file gives no known class for it");
    } else if (!numbered.empty()) {
      layout::add_variable(layers, numbered[at].layer, numbered[at].name, names[at]);
      layers[numbered[at].layer].facts = numbered[at].facts;
    } else if (is_transformers) {
      add_transformers_variable(contents.datasets()[at].path, names[at], layers, out);
    } else {
      std::string name = std::move(path.back());
      path.pop_back();
      const layout::LayerFacts facts = known.facts_of(path);
      const std::string module = module_at(path);
      // Keras 1 has other names, and its convolutions depend on the back end.
      const bool is_dense = facts.class_name.empty()
                                ? layout::without_count(split_module(module).second) == "dense"
                                : facts.class_name == "Dense";
      if (is_dense && (name == "W" || name == "b")) name = name == "W" ? "kernel" : "bias";
      layout::add_variable(layers, module, name, names[at]);
      layers[module].facts = facts;
    }
  }
  if (is_transformers) place_transformers_weights(layers, out);
  const hdf5::Object* weights = contents.group("model_weights");
  const auto version = (weights != nullptr ? *weights : root).text("keras_version").value_or("");
  const bool is_keras3 = !numbered.empty() || version.starts_with("3.");
  place_layers(std::move(layers), is_keras3 ? layout::Framework::keras3 : layout::Framework::keras2,
               out);
}

}  // namespace

void KnownLayers::add(std::string_view json) {
  std::optional<JsonDocument> document;
  parse_config(json, document);
  if (document) visit(document->root());
}

void KnownLayers::visit(Json value) {
  if (value.is_array()) {
    const simdjson::dom::array items = value.get_array().value_unsafe();
    for (const Json item : items) visit(item);
  }
  if (!value.is_object()) return;
  const simdjson::dom::object members = value.get_object().value_unsafe();
  for (const auto member : members) visit(member.value);
  const LayerConfig layer(value);
  if (!layer.is_known() || layer.name().empty()) return;
  const layout::LayerFacts facts = layer.facts();
  if (facts.class_name == "Flatten" && facts.setting("data_format") != "channels_first")
    flattening_.emplace(layer.name());
  has_convolution_ |=
      has_text(facts.class_name, "Conv") && facts.setting("data_format") != "channels_first";
  // Nested models may use one name for different layers.
  const auto [found, is_new] = layers_.emplace(layer.name(), facts);
  if (!is_new && found->second.class_name != facts.class_name) found->second = {};
}

layout::LayerFacts KnownLayers::facts_of(const std::vector<std::string>& path) const {
  for (auto name = path.rbegin(); name != path.rend(); ++name) {
    if (const auto found = layers_.find(*name); found != layers_.end()) return found->second;
    if (!has_text(*name, "cell") && !name->starts_with("forward_") &&
        !name->starts_with("backward_"))
      break;
  }
  return {};
}

void KnownLayers::advise(layout::Placer& out) const {
  if (!has_convolution_) return;
  for (const std::string& name : flattening_) {
    out.advise(
        name,
        "this layer flattens with the channels last. In PyTorch, move them last before "
        "flattening, as in x.permute(0, 2, 3, 1), or the next layer's inputs are out of order");
  }
}

bool is_training_state(const std::vector<std::string>& path) {
  // A layer may have any name. But a metric has no such variables, nor an optimizer of its own.
  const bool is_of_layer =
      !path.empty() &&
      layout::is_among(path.back(),
                       "kernel _kernel recurrent_kernel depthwise_kernel pointwise_kernel bias "
                       "gamma beta moving_mean moving_variance embeddings _embeddings");
  for (std::size_t at = 0; at < path.size(); ++at) {
    const std::string& part = path[at];
    const bool is_optimizer =
        part.ends_with("_optimizer") || layout::is_among(part, "optimizer optimizer_weights");
    const bool is_other =
        has_text(part, "seed_generator") || layout::is_among(part, "keras_api metrics _metrics");
    if (is_of_layer ? is_optimizer && at + 2 < path.size() : is_optimizer || is_other) return true;
  }
  return false;
}

std::string module_at(const std::vector<std::string>& path) {
  std::string module;
  for (std::string part : path) {
    // What comes before three underscores is only in TensorFlow's name.
    if (const std::size_t mark = part.rfind("___"); mark != std::string::npos)
      part.erase(0, mark + 3);
    for (std::size_t mark = 0; (mark = part.find("_._", mark)) != std::string::npos;)
      part = part.substr(0, mark) + "." + part.substr(mark + 3);
    module = layout::below(module, part);
  }
  return module;
}

void place_transformers_weights(layout::Layers& layers, layout::Placer& out) {
  std::erase_if(layers, [&](const auto& each) {
    const auto weight = variable_of(each.second, "weight", out);
    if (!weight) return false;
    std::vector<layout::Placed> entries{
        {layout::below(each.first, "weight"), weight->tensor, weight->sources}};
    // GPT-2's has the shape [1, n].
    if (const auto bias = variable_of(each.second, "bias", out)) {
      entries.push_back(
          {layout::below(each.first, "bias"), layout::flattened(bias->tensor), bias->sources});
    }
    out.put(std::move(entries));
    return true;
  });
}

layout::Roles roles_of(std::shared_ptr<const Contents> contents, std::string config) {
  return {[contents = std::move(contents), config = std::move(config)](layout::Placer& out) {
    place_contents(*contents, config, out);
  }};
}

}  // namespace tensorkeep::keras
