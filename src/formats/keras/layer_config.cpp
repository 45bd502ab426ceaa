#include "formats/keras/layer_config.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "core/base/text.hpp"

namespace tensorkeep::keras {
namespace {

struct KnownClass {
  /// Each has a space on both sides.
  std::string_view classes;
  std::array<std::string_view, 4> variables;
};

constexpr auto known_classes = std::to_array<KnownClass>({
    {" Dense EinsumDense Conv1D Conv2D Conv3D Conv1DTranspose Conv2DTranspose Conv3DTranspose "
     "DepthwiseConv1D DepthwiseConv2D ",
     {"kernel", "bias"}},
    {" SeparableConv1D SeparableConv2D ", {"depthwise_kernel", "pointwise_kernel", "bias"}},
    {" SimpleRNNCell GRUCell LSTMCell ConvLSTM1DCell ConvLSTM2DCell ConvLSTM3DCell ",
     {"kernel", "recurrent_kernel", "bias"}},
    {" BatchNormalization ", {"gamma", "beta", "moving_mean", "moving_variance"}},
    {" LayerNormalization GroupNormalization ", {"gamma", "beta"}},
    {" Normalization ", {"mean", "variance", "count"}},
    {" RMSNormalization ", {"scale"}},
    {" Embedding ", {"embeddings"}},
    {" PReLU ", {"alpha"}},
});

std::optional<Json> member(const std::optional<Json>& object, std::string_view key) {
  Json value;
  if (!object || object->at_key(key).get(value) != simdjson::SUCCESS || value.is_null())
    return std::nullopt;
  return value;
}

std::string_view text_of(const std::optional<Json>& object, std::string_view key) {
  const auto value = member(object, key);
  return value && value->is_string() ? value->get_string().value_unsafe() : "";
}

const KnownClass* row_of_class(const std::string& name) {
  const auto* found = std::ranges::find_if(known_classes, [&](const KnownClass& row) {
    return row.classes.find(" " + name + " ") != std::string_view::npos;
  });
  return found != known_classes.end() ? found : nullptr;
}

bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }

}  // namespace

LayerConfig::LayerConfig(std::optional<Json> serialized)
    : class_name_(text_of(serialized, "class_name")), settings_(member(serialized, "config")) {
  const std::string_view module = text_of(serialized, "module");
  const std::string_view package = module.substr(0, module.find('.'));
  // Keras 2 names no modules inside a nested model, and takes its own class of that name.
  const bool has_no_module =
      serialized && serialized->at_key("module").error() != simdjson::SUCCESS;
  is_built_in_ = has_no_module || package == "keras" || package == "tf_keras";
}

LayerConfig LayerConfig::named_like(std::string_view group) {
  LayerConfig layer;
  layer.is_built_in_ = true;
  for (const KnownClass& row : known_classes) {
    for (std::string& name : layout::parts_of(row.classes, ' ')) {
      layer.class_name_ = std::move(name);
      if (layer.group_stem() == layout::without_count(group)) return layer;
    }
  }
  return {};
}

std::string_view LayerConfig::name() const { return text_of(settings_, "name"); }

std::string LayerConfig::group_stem() const {
  std::string stem;
  for (std::size_t at = 0; at < class_name_.size(); ++at) {
    if (at > 0 && is_upper(class_name_[at]) &&
        (is_lower(class_name_[at - 1]) || is_lower(class_name_[at + 1])))
      stem += '_';
    stem += class_name_[at];
  }
  return lower_case(stem);
}

std::vector<LayerConfig> LayerConfig::layers() const {
  const auto listed = member(settings_, "layers");
  const bool is_graph = class_name_ == "Sequential" || class_name_ == "Functional";
  if (!is_built_in_ || !is_graph || !listed || !listed->is_array()) return {};
  const simdjson::dom::array items = listed->get_array().value_unsafe();
  std::vector<LayerConfig> layers;
  std::set<std::string_view> names;
  for (const Json item : items) {
    // Operations are listed too, and a layer that is used twice may be listed twice.
    const LayerConfig layer(item);
    if (!text_of(item, "module").starts_with("keras.src.ops") && names.insert(layer.name()).second)
      layers.push_back(layer);
  }
  return layers;
}

LayerConfig LayerConfig::part(std::string_view attribute) const {
  if (!is_built_in_) return {};
  if (attribute == "layer" || attribute == "forward_layer")
    return LayerConfig(member(settings_, "layer"));
  if (attribute == "backward_layer") {
    const auto backward = member(settings_, attribute);
    return LayerConfig(backward ? backward : member(settings_, "layer"));
  }
  if (attribute == "cell" && class_name_ == "RNN") return LayerConfig(member(settings_, "cell"));
  // These parts are made from the layer's own settings.
  const bool is_projection = class_name_.ends_with("Attention") && attribute.ends_with("_dense");
  if (attribute != "cell" && !is_projection) return {};
  LayerConfig part = *this;
  part.class_name_ = is_projection ? "EinsumDense" : class_name_ + "Cell";
  return part;
}

bool LayerConfig::is_on(std::string_view setting) const {
  const auto value = member(settings_, setting);
  return value && (!value->is_bool() || value->get_bool().value_unsafe());
}

std::vector<std::string_view> LayerConfig::variables() const {
  const KnownClass* known = row_of_class(class_name_);
  // Quantization stores other variables, in another order.
  const std::string_view policy = text_of(member(settings_, "dtype"), "class_name");
  const bool is_plain = policy.empty() || policy == "DTypePolicy" || policy == "FloatDTypePolicy" ||
                        policy == "Policy";
  if (!is_built_in_ || !is_plain || known == nullptr) return {};
  std::vector<std::string_view> names;
  for (const std::string_view name : known->variables) {
    const bool is_left_out = name.empty() ||
                             (name == "bias" && !is_on("use_bias") && !is_on("bias_axes")) ||
                             (name == "gamma" && !is_on("scale") && !is_on("rms_scaling")) ||
                             (name == "beta" && (!is_on("center") || is_on("rms_scaling")));
    if (!is_left_out) names.push_back(name);
  }
  return names;
}

std::vector<std::string_view> LayerConfig::variables(std::size_t count) const {
  std::vector<std::string_view> names = variables();
  if (const KnownClass* known = row_of_class(class_name_); known != nullptr && !settings_) {
    names.assign(known->variables.begin(), std::ranges::find(known->variables, ""));
    if (names.back() == "bias" && count < names.size()) names.pop_back();
    if (class_name_ == "BatchNormalization" && count == 2)
      names.erase(names.begin(), names.end() - 2);
  }
  if (names.size() != count) names.clear();
  return names;
}

layout::LayerFacts LayerConfig::facts() const {
  if (is_built_in_ && layout::is_among(class_name_, "TimeDistributed Bidirectional RNN")) {
    const LayerConfig inner(member(settings_, class_name_ == "RNN" ? "cell" : "layer"));
    if (inner.is_known()) return inner.facts();
  }
  const bool is_own = row_of_class(class_name_) != nullptr ||
                      row_of_class(class_name_ + "Cell") != nullptr ||
                      class_name_.starts_with("Convolution");
  layout::LayerFacts facts{class_name_, is_known() && !(is_built_in_ && is_own)};
  for (const char* key : {"activation", "recurrent_activation", "reset_after", "go_backwards",
                          "epsilon", "equation", "padding", "strides", "data_format"}) {
    auto value = member(settings_, key);
    // A SavedModel marks its tuples.
    if (const auto items = member(value, "items")) value = items;
    if (!value) continue;
    facts.settings[key] =
        value->is_string() ? std::string(text_of(settings_, key)) : simdjson::minify(*value);
  }
  return facts;
}

}  // namespace tensorkeep::keras
