#include "formats/layout/layers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/text.hpp"
#include "core/platform/numbers.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::layout {
namespace {

constexpr const char* unknown_class = "the file does not say which kind of layer this kernel is of";

/// Places one layer that has no others inside it.
class LayerPlacer {
 public:
  LayerPlacer(const std::string& module, const Layer& layer, Framework framework, Placer& out)
      : module_(module),
        own_name_(lower_case(split_module(module).second)),
        layer_(layer),
        class_(layer.facts.class_name),
        framework_(framework),
        out_(out) {}

  void run() {
    const auto is_plain = [&](const auto& each) { return find(each.first).has_value(); };
    if (!std::ranges::all_of(layer_.variables, is_plain) && has("kernel"))
      return refuse("the layer is quantized, or has no floats");
    if (has("pointwise_kernel") && has("depthwise_kernel")) {
      separable();
    } else if (has("depthwise_kernel")) {
      convolution("depthwise_kernel", true);
    } else if (has("kernel")) {
      kernel();
    } else if (has("embeddings") || has("embedding")) {
      add("weight", find(has("embeddings") ? "embeddings" : "embedding"));
    } else if (has("alpha") || has("negative_slope")) {
      slopes();
    } else if (has("gamma") || has("scale") || has("beta") || has("moving_mean")) {
      normalization();
    } else if (layer_.variables.size() == 1) {
      add("bias", find("bias"));
    }
    if (!entries_.empty()) out_.put(std::move(entries_));
  }

 private:
  bool has(std::string_view name) const { return layer_.variables.contains(name); }
  std::optional<Placed> find(std::string_view name) const {
    return variable_of(layer_, name, out_);
  }
  bool is_named(std::string_view part) const { return has_text(own_name_, part); }
  void refuse(const std::string& reason) { leave_layer(layer_, reason, out_); }

  void add(std::string_view name, std::optional<Placed> entry) {
    if (entry) entries_.push_back({below(module_, name), entry->tensor, entry->sources});
  }
  void add(std::string_view name, const Placed& entry, const Tensor& values) {
    entries_.push_back({below(module_, name), values, entry.sources});
  }
  /// Whether the layer has no bias, or one number for each output.
  bool fits_bias(std::uint64_t outputs) const {
    const auto bias = find("bias");
    return !bias || bias->tensor.shape() == Shape{outputs};
  }

  void kernel() {
    const Placed weight = *find("kernel");
    const Shape& shape = weight.tensor.shape();
    if (layer_.facts.is_custom)
      return refuse(fmt::format("its class {} is not one of Keras's own", quote(class_)));
    if (class_ == "EinsumDense") return einsum(weight);
    if (shape.size() == 2 && (class_.empty() || class_ == "Dense")) {
      // GPT-2's is [out, in] in Flax and [in, out] in PyTorch, so it is transposed too.
      const bool is_gpt2 =
          framework_ == Framework::flax && is_among(own_name_, "c_attn q_attn c_fc c_proj");
      if (!fits_bias(shape[1]) && !(is_gpt2 && fits_bias(shape[0])))
        return refuse("the layer's bias does not fit its kernel");
      add("weight", weight, transpose(weight.tensor));
      return add("bias", find("bias"));
    }
    if (shape.size() < 3 || shape.size() > 5) return refuse(unknown_class);
    if (class_.starts_with("DepthwiseConv")) return convolution("kernel", true);
    if (class_.starts_with("Conv")) return convolution("kernel", false);
    if (!class_.empty()) return refuse(fmt::format("PyTorch has no module like {}", quote(class_)));
    framework_ == Framework::flax ? flax_convolution(weight) : unnamed_convolution(shape);
  }

  void unnamed_convolution(const Shape& shape) {
    const std::uint64_t last = shape.back();
    const std::uint64_t before = shape[shape.size() - 2];
    if (framework_ == Framework::keras3 && is_named("depthwise"))
      return convolution("kernel", true);
    // Three dimensions are also those of an EinsumDense.
    if (shape.size() == 3 && !is_named("conv")) return refuse(unknown_class);
    const bool may_be_depthwise = framework_ == Framework::keras3 && shape.size() < 5 &&
                                  before > 1 && fits_bias(before * last);
    if (may_be_depthwise && !without_count(own_name_).starts_with("conv"))
      return refuse("the file does not say whether this convolution is depthwise");
    convolution("kernel", false);
  }

  /// A transposed convolution has [..., out, in] in Keras and [in, out, ...] in PyTorch, so the
  /// same change serves for it.
  void convolution(std::string_view name, bool is_depthwise) {
    const auto weight = find(name);
    if (!weight || weight->tensor.shape().size() < 3) return refuse(unknown_class);
    const Tensor values = (is_depthwise ? depthwise_first : channels_first)(weight->tensor);
    const bool may_be_transposed = !is_depthwise && framework_ != Framework::flax &&
                                   (class_.empty() || has_text(class_, "Tr"));
    if (!fits_bias(values.shape()[0]) && !(may_be_transposed && fits_bias(values.shape()[1])))
      return refuse("the layer's bias does not fit its kernel");
    add("weight", *weight, values);
    add("bias", find("bias"));
    advise_of_padding();
  }

  void separable() {
    const auto depthwise = find("depthwise_kernel");
    const auto pointwise = find("pointwise_kernel");
    if (!depthwise || !pointwise || depthwise->tensor.shape().size() < 3 ||
        pointwise->tensor.shape().size() < 3)
      return refuse(unknown_class);
    add("depthwise.weight", *depthwise, depthwise_first(depthwise->tensor));
    add("pointwise.weight", *pointwise, channels_first(pointwise->tensor));
    add("pointwise.bias", find("bias"));
    out_.note(module_, "a separable convolution is now two, 'depthwise' and 'pointwise'");
    advise_of_padding();
  }

  void advise_of_padding() {
    const std::string_view padding = layer_.facts.setting("padding");
    const bool is_strided =
        layer_.facts.setting("strides").find_first_not_of("[1,]") != std::string_view::npos;
    if (padding == "causal") {
      out_.advise(module_, "PyTorch has no 'causal' padding, so pad the input on the left");
    } else if (padding == "same" && is_strided) {
      out_.advise(module_,
                  "with strides, Keras's 'same' padding can be uneven and PyTorch's cannot, so pad "
                  "the input or crop the output by hand");
    }
  }

  /// As in "conv_t2", "convtr" and "tconv", but not in "conv_top".
  bool abbreviates_transpose() const {
    const std::size_t start = own_name_.find("conv");
    if (start == std::string::npos) return false;
    std::string words = own_name_.substr(0, start) + "_" + own_name_.substr(start + 4);
    std::ranges::replace_if(words, [](char each) { return each < 'a' || each > 'z'; }, '_');
    return std::ranges::any_of(parts_of(words, '_'), [](const std::string& word) {
      return is_among(word, "t tr trans transp");
    });
  }

  /// Flax records no classes, so only a module's name tells.
  void flax_convolution(const Placed& weight) {
    const Shape& shape = weight.tensor.shape();
    if (is_named("transpose") || is_named("deconv")) return flax_transposed(weight);
    if (abbreviates_transpose()) {
      // The "t" may also stand for time.
      out_.advise(module_,
                  "the file records no classes, and this kernel was taken for a ConvTranspose's by "
                  "its name. A Conv's would have to be flipped back, with its first two dimensions "
                  "swapped");
      return flax_transposed(weight);
    }
    if (is_named("densegeneral") || is_named("einsum") || is_named("convlocal") ||
        (shape.size() == 3 && !is_named("conv")) || !fits_bias(shape.back()))
      return refuse(unknown_class);
    if (!is_named("conv") || is_named("up")) {
      out_.advise(
          module_,
          "the file records no classes, and this kernel was taken for a Conv's. A "
          "ConvTranspose's would have to be flipped, with its first two dimensions swapped");
    }
    convolution("kernel", false);
  }

  /// By default Flax does not flip the kernel, and PyTorch does.
  void flax_transposed(const Placed& weight) {
    const Shape& shape = weight.tensor.shape();
    const bool is_default = fits_bias(shape.back());
    const bool is_as_keras = fits_bias(shape[shape.size() - 2]);
    if (!is_default && !is_as_keras) return refuse("the layer's bias does not fit its kernel");
    if (is_default && is_as_keras) {
      out_.advise(module_,
                  "the file does not record `transpose_kernel`, which was taken to be False, as it "
                  "is by default");
    }
    Tensor values = channels_first(weight.tensor);
    if (is_default && values.bytes() > 0) {
      std::vector<Slice> flips;
      for (const std::uint64_t size : std::span(shape).first(shape.size() - 2))
        flips.push_back({size - 1, size, -1});
      values = channels_first(transpose(slice(weight.tensor, flips)));
    }
    add("weight", weight, values);
    add("bias", find("bias"));
  }

  /// Such as "abc,cde->abde", which is a linear layer if the kernel starts with the input's last
  /// letters, and the output has the kernel's others in their place.
  void einsum(const Placed& weight) {
    const std::string_view equation = layer_.facts.setting("equation");
    const std::size_t comma = equation.find(',');
    const std::size_t arrow = equation.find("->");
    const std::size_t rank = weight.tensor.shape().size();
    const auto bias = find("bias");
    for (std::size_t inputs = 1; comma < arrow && arrow < equation.size() && inputs < rank;
         ++inputs) {
      const std::string_view input = equation.substr(0, comma);
      const std::string_view own = equation.substr(comma + 1, arrow - comma - 1);
      if (own.size() != rank || !input.ends_with(own.substr(0, inputs)) ||
          equation.substr(arrow + 2) !=
              std::string(input.substr(0, input.size() - inputs)).append(own.substr(inputs)))
        continue;
      const Tensor values = as_linear(weight.tensor, inputs);
      if (bias && bias->tensor.type().elements() != values.shape()[0]) break;
      add("weight", weight, values);
      if (bias) add("bias", *bias, flattened(bias->tensor));
      return;
    }
    refuse("the file gives no equation by which this EinsumDense is a linear layer");
  }

  void slopes() {
    const auto alpha = find(has("alpha") ? "alpha" : "negative_slope");
    const bool is_prelu =
        class_ == "PReLU" || is_named("prelu") || is_named("p_re_lu") || !has("alpha");
    if (!alpha || !is_prelu) return;
    if (std::ranges::count_if(alpha->tensor.shape(), [](auto size) { return size > 1; }) > 1)
      return refuse("this PReLU has a slope for each position, and PyTorch's one for each channel");
    add("weight", *alpha, flattened(alpha->tensor));
  }

  void normalization() {
    auto weight = find(has("gamma") ? "gamma" : "scale");
    auto bias = find(has("beta") ? "beta" : "bias");
    const auto mean = find("moving_mean");
    if (!class_.empty() && !has_text(lower_case(class_), "norm")) return;
    // A `gamma` or a `beta` by itself is as often a layer scale's or an activation's.
    const bool is_flax_norm = framework_ == Framework::flax && has("scale");
    if (class_.empty() && !mean && !(weight && bias) && !is_flax_norm && !is_named("norm")) return;
    // PyTorch's modules have both or neither, except that a layer norm can do without a bias.
    const bool needs_bias = mean || class_ == "GroupNormalization" || is_named("groupnorm");
    if (bias && !weight) {
      weight = Placed{{}, filled(bias->tensor.type(), 1)};
      out_.note(module_, "the layer has no scale, so its weight is ones");
    } else if (weight && !bias && needs_bias) {
      bias = Placed{{}, filled(weight->tensor.type(), 0)};
      out_.note(module_, "the layer has no offset, so its bias is zeros");
    }
    add("weight", weight);
    add("bias", bias);
    add("running_mean", mean);
    add("running_var", find("moving_variance"));
    const std::string_view text = layer_.facts.setting("epsilon");
    double epsilon = 1e-5;
    platform::parse_double(text, epsilon);
    if (std::abs(epsilon - 1e-5) > 1e-9 || (class_ == "RMSNormalization" && !text.empty()))
      out_.advise(module_, fmt::format("build this module with eps={:g}", epsilon));
  }

  const std::string& module_;
  std::string own_name_;
  const Layer& layer_;
  const std::string& class_;
  Framework framework_;
  Placer& out_;
  std::vector<Placed> entries_;
};

}  // namespace

std::string_view LayerFacts::setting(std::string_view key) const {
  const auto found = settings.find(key);
  return found != settings.end() ? std::string_view(found->second) : std::string_view();
}

bool add_variable(Layers& layers, const std::string& module, const std::string& name,
                  const std::string& stored) {
  return layers[module].variables.emplace(name, stored).second;
}

std::optional<Placed> variable_of(const Layer& layer, std::string_view name, const Placer& out) {
  const auto found = layer.variables.find(name);
  const Tensor* tensor =
      found != layer.variables.end() ? out.tensors().find(found->second) : nullptr;
  if (tensor == nullptr || !is_float(*tensor)) return std::nullopt;
  return Placed{found->second, *tensor, {found->second}};
}

void leave_layer(const Layer& layer, const std::string& reason, Placer& out) {
  for (const auto& [name, stored] : layer.variables) out.leave(stored, reason);
}

Tensor channels_first(const Tensor& kernel) {
  const std::size_t rank = kernel.shape().size();
  std::vector<std::size_t> order(rank);
  std::iota(order.begin() + 2, order.end(), 0);
  order[0] = rank - 1;
  order[1] = rank - 2;
  return permute(kernel, order);
}

Tensor depthwise_first(const Tensor& kernel) {
  Shape shape = kernel.shape();
  shape.back() *= std::exchange(shape[shape.size() - 2], 1);
  return channels_first(reshape(kernel, shape));
}

Tensor as_linear(const Tensor& kernel, std::size_t inputs) {
  const auto middle = kernel.shape().begin() + static_cast<std::ptrdiff_t>(inputs);
  return transpose(reshape(kernel, {element_count(Shape(kernel.shape().begin(), middle)),
                                    element_count(Shape(middle, kernel.shape().end()))}));
}

void place_layers(Layers layers, Framework framework, Placer& out) {
  place_attention(layers, out);
  (framework == Framework::flax ? place_flax_recurrent : place_keras_recurrent)(layers, out);
  for (const auto& [module, layer] : layers) LayerPlacer(module, layer, framework, out).run();
}

}  // namespace tensorkeep::layout
