#include "models/adapters/read_adapter.hpp"

#include <algorithm>
#include <set>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/diffusion_names.hpp"
#include "models/adapters/fused_experts.hpp"
#include "models/architectures/family.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::adapters {
namespace {

constexpr const char* check_base = "Check that the adapter was trained on this base";

bool holds_floats(const Tensor& tensor) {
  return is_wide_float(tensor.dtype()) || is_float8(tensor.dtype());
}

/// A convolution's later dimensions become columns.
Tensor as_matrix(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  return reshape(tensor, {shape.front(), element_count(std::span(shape).subspan(1))});
}

/// A linear layer and a convolution with a kernel of one value are the same.
Shape without_ones(Shape shape) {
  std::erase(shape, std::uint64_t{1});
  return shape;
}

Tensor outputs_in(const Tensor& tensor, const Landing& landing) {
  if (!landing.outputs) return tensor;
  Box box = Box::whole(tensor.shape());
  box.start.at(0) = landing.outputs->offset;
  box.size.at(0) = landing.outputs->size;
  return crop(tensor, box);
}

/// Some files hold one LoRA twice, under two libraries' names, and it must not be added twice.
void check_apart(const std::vector<Update>& updates) {
  std::map<std::string_view, std::vector<const Update*>> by_weight;
  for (const Update& update : updates) {
    const auto* own = std::get_if<LowRank>(&update.change);
    if (own == nullptr) continue;
    for (const Update* earlier : by_weight[update.weight]) {
      const auto& other = std::get<LowRank>(earlier->change);
      if (own->first_row >= other.first_row + other.up.shape()[0] ||
          other.first_row >= own->first_row + own->up.shape()[0] ||
          own->first_column >= other.first_column + other.down.shape()[1] ||
          other.first_column >= own->first_column + own->down.shape()[1])
        continue;
      throw make_error(ErrorCode::invalid_argument,
                       "this tensor and {} both adapt the base's {}. Convert the adapter with "
                       "--exclude, to leave out one set of names",
                       quote(earlier->source), quote(update.weight))
          .in_tensor(update.source);
    }
    by_weight[update.weight].push_back(&update);
  }
}

/// Turns the tensors of one adapter into updates of one base.
class Placer {
 public:
  Placer(const Model& adapter, const Model& base)
      : settings_(settings_of(adapter, result_.left_alone)),
        tensors_(sort_tensors(adapter.checkpoint)),
        base_(base),
        base_model_(base),
        experts_(base_, tensors_.modules),
        base_name_(base_named_by(adapter)) {}

  Adapter run() {
    // These come first, as they may grow a weight that a LoRA then adds to.
    for (const NamedTensor& entry : tensors_.whole)
      with_tensor(entry.name, [&] { add_whole(entry); });
    for (const AdaptedModule& module : tensors_.modules) {
      if (module.token_rows) with_tensor(module.source, [&] { add_tokens(module); });
    }
    for (const AdaptedModule& module : tensors_.modules)
      with_tensor(module.source, [&] { add_module(module); });
    check_apart(result_.updates);
    return std::move(result_);
  }

 private:
  /// Most adapters have the base's own names, and never need this index.
  const DiffusionNames& diffusion() const {
    return diffusion_ ? *diffusion_ : diffusion_.emplace(base_model_);
  }

  /// The settings for a name, and the name as they have it.
  std::pair<const LoraSettings*, std::string> settings_for(const std::string& name) const {
    auto found = settings_.find(name.substr(0, name.find('.') + 1));
    if (found == settings_.end()) found = settings_.find("");
    if (found == settings_.end()) return {nullptr, unwrapped(name)};
    std::string inner = unwrapped(name.substr(found->first.size()));
    // Transformers 5 dropped this level of CLIP, and patterns may have been written before that.
    if (found->first.starts_with("text_encoder") && inner.starts_with("encoder.layers."))
      inner.insert(0, "text_model.");
    return {&found->second, std::move(inner)};
  }

  /// With the rows that the adapter has added.
  Shape shape_of(const std::string& weight) const {
    if (const auto found = shapes_.find(weight); found != shapes_.end()) return found->second;
    const Tensor& tensor = *base_.find(weight);
    if (holds_floats(tensor)) return tensor.shape();
    fail(ErrorCode::unsupported, "the base's {} is {}, and an adapter is merged only into floats",
         quote(weight), dtype_name(tensor.dtype()));
  }

  void set_shape(const std::string& weight, const Shape& shape, bool is_shared) {
    for (const std::string& name : is_shared ? base_.tied_with(weight) : std::vector{weight})
      shapes_[name] = shape;
  }

  [[noreturn]] void fail_unplaced(const std::string& module, const std::string& wanted) const {
    std::string hint = diffusion().hint_for(module);
    if (base_.is_tied() && Words("lm_head embed_tokens decoder").has_end_of(module))
      hint = "The base ties this weight to its embedding, and its architecture cannot untie them";
    if (hint.empty()) hint = check_base;
    fail(ErrorCode::not_found,
         "the base has no weight for this tensor. The nearest names are {}. {}{}",
         base_.nearest_to(wanted), hint,
         base_name_.empty() ? "" : "; the adapter's config names " + quote(base_name_));
  }

  [[noreturn]] void fail_misshapen(const Shape& given, const std::string& weight) const {
    fail(ErrorCode::invalid_argument,
         "this tensor is for a weight of {}, and the base's {} is {}. The nearest names are {}. {}",
         format_shape(given), quote(weight), format_shape(shape_of(weight)),
         base_.nearest_to(weight), check_base);
  }

  /// Empty if the base has no such module.
  std::vector<Landing> landings_of(const std::string& name, std::uint64_t outputs) const {
    const std::string module = unwrapped(name);
    const auto landing_in = [&](const std::string& weight) {
      return std::vector{Landing{weight, weight.substr(0, weight.size() - 6) + "bias"}};
    };
    if (base_.find(module + ".weight") != nullptr) return landing_in(module + ".weight");
    if (auto landings = diffusion().find(module, outputs); !landings.empty()) return landings;
    for (const char* ending : {".weight", ".in_proj_weight"}) {
      const auto weight = base_.resolve(module + ending);
      if (weight && weight->ends_with("weight")) return landing_in(*weight);
    }
    return {};
  }

  void add_whole(const NamedTensor& entry) {
    const auto [settings, name] = settings_for(entry.name);
    const bool is_copy = entry.name.find(".original_module.") == std::string::npos &&
                         settings != nullptr && settings->saves_whole(name);
    const Shape& shape = entry.tensor.shape();
    const auto weight = whole_weight(unwrapped(entry.name), shape);
    if (!weight) {
      if (!is_copy || !is_task_head(name))
        fail_unplaced(std::string(split_module(unwrapped(entry.name)).first), name);
      result_.updates.push_back({entry.name, name, Replacement{entry.tensor}});
      return;
    }
    const Tensor& old = *base_.find(*weight);
    Tensor values = entry.tensor;
    if (without_ones(shape) == without_ones(old.shape())) {
      values = reshape(values, old.shape());
    } else if (!may_resize(*weight, shape, is_copy)) {
      fail_misshapen(shape, *weight);
    }
    if (holds_floats(values) != holds_floats(old)) {
      fail(ErrorCode::invalid_argument, "this tensor is {}, and the base's {} is {}. {}",
           dtype_name(values.dtype()), quote(*weight), dtype_name(old.dtype()), check_base);
    }
    set_shape(*weight, values.shape(), !is_copy);
    result_.updates.push_back({entry.name, *weight, Replacement{values, !is_copy}});
  }

  std::optional<std::string> whole_weight(const std::string& name, const Shape& shape) const {
    if (auto weight = base_.resolve(name)) return weight;
    const auto [module, ending] = split_module(name);
    const auto landings = diffusion().find(module, shape.empty() ? 1 : shape.front());
    if (landings.size() != 1 || landings[0].outputs || landings[0].first_output ||
        landings[0].has_inputs_first || (ending != "weight" && ending != "bias"))
      return std::nullopt;
    const std::string& weight = ending == "bias" ? landings[0].bias : landings[0].weight;
    return base_.find(weight) != nullptr ? std::optional(weight) : std::nullopt;
  }

  /// Only a vocabulary, and the labels of a classifier, can have another size.
  bool may_resize(const std::string& weight, const Shape& shape, bool is_copy) const {
    const Shape& old = base_.find(weight)->shape();
    const bool is_head_bias = !base_.head().empty() && weight.ends_with(".bias") &&
                              split_module(weight).first == split_module(base_.head()).first;
    const bool has_rows_for_tokens =
        weight == base_.embedding() || weight == base_.head() || is_head_bias;
    return (has_rows_for_tokens || (is_copy && is_task_head(weight))) && !old.empty() &&
           shape.size() == old.size() &&
           std::equal(shape.begin() + 1, shape.end(), old.begin() + 1);
  }

  void add_tokens(const AdaptedModule& module) {
    const auto [settings, name] = settings_for(module.name);
    const auto* tokens = settings != nullptr ? settings->tokens_of(name) : nullptr;
    const Shape& given = module.token_rows->shape();
    if (tokens == nullptr || given.size() != 2 || given[0] != tokens->size()) {
      fail(ErrorCode::corrupt,
           "the adapter's config does not list a token for each row of this tensor. Keep "
           "adapter_config.json beside the adapter");
    }
    const auto weight = base_.resolve(name + ".weight");
    if (!weight) fail_unplaced(name, name + ".weight");
    Shape shape = shape_of(*weight);
    if (shape.size() != 2 || shape[1] != given[1]) fail_misshapen(given, *weight);
    for (const std::uint64_t token : std::set(tokens->begin(), tokens->end())) {
      if (token == shape[0]) ++shape[0];
      if (token < shape[0]) continue;
      fail(ErrorCode::invalid_argument,
           "the adapter trains token {}, and neither it nor the base has a row for token {}. Save "
           "the adapter with `save_embedding_layers=True`",
           token, shape[0]);
    }
    set_shape(*weight, shape, true);
    result_.updates.push_back({module.source, *weight, TokenRows{*tokens, *module.token_rows}});
  }

  void add_module(const AdaptedModule& module) {
    if (experts_.has(module)) {
      std::ranges::move(experts_.updates_of(module, settings_for(module.name).first),
                        std::back_inserter(result_.updates));
    } else if (module.up) {
      add_factors(module);
    }
    if (module.weight_difference) add_difference(module, *module.weight_difference, false, 1);
    if (module.bias_difference) add_difference(module, *module.bias_difference, true, 1);
  }

  double scale_of(const AdaptedModule& module, std::uint64_t rank, std::string_view parameter) {
    if (module.alpha) return *module.alpha / static_cast<double>(rank);
    const auto [settings, name] = settings_for(module.name);
    if (settings != nullptr) {
      const std::string whole = fmt::format(".{}.{}", name, parameter);
      const bool is_parameter =
          std::ranges::any_of(settings->target_parameters,
                              [&](const std::string& end) { return whole.ends_with("." + end); });
      return settings->scale_of(is_parameter ? whole.substr(1) : name, rank);
    }
    if (module.name.starts_with(peft_prefix) && !std::exchange(has_missed_config_, true)) {
      result_.left_alone.push_back(
          {"adapter_config.json",
           "the adapter has no such file beside it, so its alpha is taken to be its rank. If they "
           "differ, give alpha / rank as the adapter's scale"});
    }
    return 1;
  }

  void add_factors(const AdaptedModule& module) {
    const Shape& up_shape = module.up->shape();
    const Shape& down_shape = module.down->shape();
    if (up_shape.size() < 2 || down_shape.size() < 2 || module.down->bytes() == 0 ||
        as_matrix(*module.up).shape()[1] != down_shape[0] || up_shape[1] != down_shape[0]) {
      fail(ErrorCode::corrupt,
           "this module's matrices are {} and {}, which cannot be multiplied. The adapter may have "
           "been saved in shards, or be for a grouped convolution, which cannot be merged",
           format_shape(up_shape), format_shape(down_shape));
    }
    const Tensor up = as_matrix(*module.up);
    const Tensor down = as_matrix(*module.down);
    const double scale = scale_of(module, down_shape[0], "weight");
    const auto landings = landings_of(module.name, up_shape[0]);
    for (const Landing& landing : landings)
      add_product(module, site_for(module, landing, outputs_in(up, landing).shape()[0]), landing,
                  up, down, scale);
    if (landings.empty()) {
      const std::string name = unwrapped(module.name);
      const auto site = site_of_expert(base_, name);
      if (!site) fail_unplaced(name, name + ".weight");
      add_product(module, *site, {}, up, down, scale);
    }
    if (module.up_bias) add_difference(module, *module.up_bias, true, scale);
  }

  /// PEFT corrects `fan_in_fan_out` for each layer by its class, and saves the last value.
  bool is_stored_transposed(const AdaptedModule& module, const std::string& weight) {
    if (module.is_embedding || base_.is_conv1d(weight)) return true;
    const LoraSettings* settings = settings_for(module.name).first;
    const Shape shape = shape_of(weight);
    if (settings == nullptr || !settings->fan_in_fan_out || shape.size() != 2 ||
        families::find_family(base_.model_type()) != nullptr)
      return false;
    const bool is_transposed = shape[0] == module.down->shape()[1];
    has_linear_layer_ |= !is_transposed;
    if (shape[0] == shape[1]) square_layer_ = module.source;
    if (!has_linear_layer_ || square_layer_.empty()) return is_transposed;
    throw make_error(
        ErrorCode::unsupported,
        "the adapter sets `fan_in_fan_out` and also adapts plain linear layers, so the "
        "orientation of this square weight cannot be told. Merge it with PEFT")
        .in_tensor(square_layer_);
  }

  Site site_for(const AdaptedModule& module, const Landing& landing, std::uint64_t outputs) {
    const Shape shape = shape_of(landing.weight);
    Site site{.weight = landing.weight,
              .has_inputs_first =
                  landing.has_inputs_first || is_stored_transposed(module, landing.weight)};
    if (shape.size() < 2) return site;
    site.outputs = shape[0];
    site.inputs = element_count(std::span(shape).subspan(1));
    if (site.has_inputs_first) std::swap(site.outputs, site.inputs);
    if (landing.first_output && fits(*landing.first_output, outputs, site.outputs)) {
      site.first_output = *landing.first_output;
      site.outputs = outputs;
    }
    return site;
  }

  void add_product(const AdaptedModule& module, const Site& site, const Landing& landing,
                   const Tensor& all_up, const Tensor& down, double scale) {
    const Tensor up = outputs_in(all_up, landing);
    Shape given = module.down->shape();
    given[0] = up.shape()[0];
    const bool has_other_kernel = given.size() > 2 && !landing.first_output &&
                                  without_ones(given) != without_ones(shape_of(site.weight));
    if (up.shape()[0] != site.outputs || down.shape()[1] != site.inputs || has_other_kernel) {
      if (site.has_inputs_first) std::swap(given[0], given[1]);
      fail_misshapen(given, site.weight);
    }
    LowRank product = product_at(site, up, down, scale);
    if (module.magnitude) product.magnitude = outputs_in(magnitudes_of(module), landing);
    if (module.magnitude && site.has_inputs_first && shape_of(site.weight).size() > 2)
      refuse_kind("a DoRA on experts that the base stores fused and transposed");
    result_.updates.push_back({module.source, site.weight, std::move(product)});
  }

  static Tensor magnitudes_of(const AdaptedModule& module) {
    const Shape& shape = module.magnitude->shape();
    const std::uint64_t outputs = module.up->shape()[0];
    // PEFT gives a convolution [1, outputs, 1, 1], which LyCORIS would mean for its inputs.
    const bool is_of_inputs =
        module.has_lycoris_magnitude && shape.size() > 1 && shape[0] != outputs;
    if (is_of_inputs) refuse_kind("a DoRA that normalizes each input, and not each output");
    if (element_count(shape) == outputs) return reshape(*module.magnitude, {outputs});
    fail(ErrorCode::corrupt, "this module has {} outputs, and DoRA's magnitudes are {}", outputs,
         format_shape(shape));
  }

  void add_difference(const AdaptedModule& module, const Tensor& given, bool is_bias,
                      double scale) {
    const std::string name = unwrapped(module.name);
    const std::string wanted = name + (is_bias ? ".bias" : ".weight");
    const Tensor all = given.shape().empty() ? reshape(given, {1}) : given;
    const auto landings = landings_of(module.name, all.shape()[0]);
    if (landings.empty()) fail_unplaced(name, wanted);
    for (const Landing& landing : landings) {
      const std::string& weight = is_bias ? landing.bias : landing.weight;
      if (base_.find(weight) == nullptr) {
        fail(ErrorCode::not_found, "the adapter adds to a bias, and the base's {} has none. {}",
             quote(landing.weight), check_base);
      }
      const Shape shape = shape_of(weight);
      Tensor values = outputs_in(all, landing);
      if (landing.first_output && !shape.empty() &&
          fits(*landing.first_output, values.shape()[0], shape[0]))
        values = among_zeros(values, *landing.first_output, shape[0]);
      if (landing.has_inputs_first && values.shape().size() == 2) values = transpose(values);
      if (without_ones(values.shape()) != without_ones(shape))
        fail_misshapen(values.shape(), weight);
      result_.updates.push_back({module.source, weight, Difference{values, scale}});
    }
  }

  static Tensor among_zeros(const Tensor& values, std::uint64_t first, std::uint64_t rows) {
    const auto zeros = [&](std::uint64_t count) {
      Shape shape = values.shape();
      shape[0] = count;
      return families::zeros({values.dtype(), shape});
    };
    return concatenate({zeros(first), values, zeros(rows - first - values.shape()[0])});
  }

  Adapter result_;
  std::map<std::string, LoraSettings> settings_;
  AdapterTensors tensors_;
  BaseWeights base_;
  const Model& base_model_;
  mutable std::optional<DiffusionNames> diffusion_;
  FusedExperts experts_;
  std::string base_name_;
  std::map<std::string, Shape> shapes_;
  bool has_missed_config_ = false;
  /// What has been met under `fan_in_fan_out`.
  bool has_linear_layer_ = false;
  std::string square_layer_;
};

}  // namespace

Adapter read_adapter(const Model& adapter, const Model& base) {
  return with_file(history_of(adapter).input.name, [&] {
    if (!is_adapter(adapter)) {
      fail(ErrorCode::invalid_argument,
           "this is no adapter: its tensors have no names such as 'lora_A' or 'lora_down'. To mix "
           "whole models, use `tensorkeep merge`");
    }
    return Placer(adapter, base).run();
  });
}

}  // namespace tensorkeep::adapters
