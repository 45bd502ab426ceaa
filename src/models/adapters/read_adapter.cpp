#include "models/adapters/read_adapter.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/fused_experts.hpp"
#include "models/adapters/placement.hpp"
#include "models/architectures/family.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::adapters {
namespace {

/// A convolution's later dimensions become columns.
Tensor as_matrix(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  return reshape(tensor, {shape.front(), element_count(std::span(shape).subspan(1))});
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

/// Places the LoRAs and the differences.
class ModulePlacer {
 public:
  explicit ModulePlacer(Placement& placement)
      : placement_(placement),
        base_(placement.base),
        result_(placement.result),
        experts_(base_, placement.tensors.modules) {}

  void run() {
    for (const AdaptedModule& module : placement_.tensors.modules)
      with_tensor(module.source, [&] { add_module(module); });
  }

 private:
  /// Empty if the base has no such module.
  std::vector<Landing> landings_of(const std::string& name, std::uint64_t outputs) const {
    const std::string module = unwrapped(name);
    const auto landing_in = [&](const std::string& weight) {
      return std::vector{Landing{weight, weight.substr(0, weight.size() - 6) + "bias"}};
    };
    if (base_.find(module + ".weight") != nullptr) return landing_in(module + ".weight");
    if (auto landings = placement_.diffusion().find(module, outputs); !landings.empty())
      return landings;
    for (const char* ending : {".weight", ".in_proj_weight"}) {
      const auto weight = base_.resolve(module + ending);
      if (weight && weight->ends_with("weight")) return landing_in(*weight);
    }
    return {};
  }

  void add_module(const AdaptedModule& module) {
    if (experts_.has(module)) {
      std::ranges::move(experts_.updates_of(module, placement_.settings_for(module.name).first),
                        std::back_inserter(result_.updates));
    } else if (module.up) {
      add_factors(module);
    }
    if (module.weight_difference) add_difference(module, *module.weight_difference, false, 1);
    if (module.bias_difference) add_difference(module, *module.bias_difference, true, 1);
  }

  /// PEFT takes such a weight as it is stored, and its patterns match the weight's whole name.
  bool is_target_parameter(const AdaptedModule& module) const {
    const auto [settings, name] = placement_.settings_for(module.name);
    const auto ends = [whole = fmt::format(".{}.weight", name)](const std::string& end) {
      return whole.ends_with("." + end);
    };
    return settings != nullptr && std::ranges::any_of(settings->target_parameters, ends);
  }

  double scale_of(const AdaptedModule& module, std::uint64_t rank) {
    if (module.alpha) return *module.alpha / static_cast<double>(rank);
    const auto [settings, name] = placement_.settings_for(module.name);
    if (settings == nullptr) return 1;
    return settings->scale_of(is_target_parameter(module) ? name + ".weight" : name, rank);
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
    const double scale = scale_of(module, down_shape[0]);
    const auto landings = landings_of(module.name, up_shape[0]);
    for (const Landing& landing : landings)
      add_product(module, site_for(module, landing, outputs_in(up, landing).shape()[0]), landing,
                  up, down, scale);
    if (landings.empty()) {
      const std::string name = unwrapped(module.name);
      const auto site = site_of_expert(base_, name);
      if (!site) placement_.fail_unplaced(name, name + ".weight");
      add_product(module, *site, {}, up, down, scale);
    }
    if (module.up_bias) add_difference(module, *module.up_bias, true, scale);
  }

  /// PEFT corrects `fan_in_fan_out` for each layer by its class, and saves the last value.
  bool is_stored_transposed(const AdaptedModule& module, const std::string& weight) {
    if (is_target_parameter(module)) return false;
    if (module.is_embedding || base_.is_conv1d(weight)) return true;
    const LoraSettings* settings = placement_.settings_for(module.name).first;
    const Shape shape = placement_.shape_of(weight);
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
    const Shape shape = placement_.shape_of(landing.weight);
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
    const bool has_other_kernel =
        given.size() > 2 && !landing.first_output &&
        without_ones(given) != without_ones(placement_.shape_of(site.weight));
    if (up.shape()[0] != site.outputs || down.shape()[1] != site.inputs || has_other_kernel) {
      if (site.has_inputs_first) std::swap(given[0], given[1]);
      placement_.fail_misshapen(given, site.weight);
    }
    LowRank product = product_at(site, up, down, scale);
    if (module.magnitude) product.magnitude = outputs_in(magnitudes_of(module), landing);
    if (module.magnitude && site.has_inputs_first && placement_.shape_of(site.weight).size() > 2)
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
    if (landings.empty()) placement_.fail_unplaced(name, wanted);
    for (const Landing& landing : landings) {
      const std::string& weight = is_bias ? landing.bias : landing.weight;
      if (base_.find(weight) == nullptr) {
        fail(ErrorCode::not_found, "the adapter adds to a bias, and the base's {} has none. {}",
             quote(landing.weight), check_base);
      }
      const Shape shape = placement_.shape_of(weight);
      Tensor values = outputs_in(all, landing);
      if (landing.first_output && !shape.empty() &&
          fits(*landing.first_output, values.shape()[0], shape[0]))
        values = among_zeros(values, *landing.first_output, shape[0]);
      if (landing.has_inputs_first && values.shape().size() == 2) values = transpose(values);
      if (without_ones(values.shape()) != without_ones(shape))
        placement_.fail_misshapen(values.shape(), weight);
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

  Placement& placement_;
  const BaseWeights& base_;
  Adapter& result_;
  FusedExperts experts_;
  /// What has been met under `fan_in_fan_out`.
  bool has_linear_layer_ = false;
  std::string square_layer_;
};

/// A file with neither alphas nor a config means a scale of 1. PEFT's own files do not.
void report_missing_settings(Placement& placement) {
  const Model& adapter = placement.adapter;
  const auto lacks_alpha = [&](const AdaptedModule& module) {
    return module.up && !module.alpha && placement.settings_for(module.name).first == nullptr;
  };
  const auto module = std::ranges::find_if(placement.tensors.modules, lacks_alpha);
  if (module == placement.tensors.modules.end()) return;
  const char* cause = nullptr;
  if (!placement.settings.empty()) {
    cause = "the adapter's metadata has no settings under the prefix of some tensors";
  } else if (!owns_folder(adapter) && adapter.folder &&
             adapter.folder->open_if_there(adapter_config_name)) {
    cause = "this file is not taken to be the adapter's unless its weights are named adapter_model";
  } else if (module->name.starts_with(peft_prefix) ||
             history_of(adapter).input.stem == "adapter_model") {
    cause = "the adapter has no such file beside it";
  }
  if (cause == nullptr) return;
  placement.result.left_alone.push_back(
      {placement.settings.empty() ? adapter_config_name : module->source,
       fmt::format("{}, so alpha is taken to be the rank. If they differ, give alpha / rank as the "
                   "adapter's scale",
                   cause)});
}

/// Some ways of saving leave out what the config says was trained.
void report_missing_tensors(Placement& placement) {
  const std::vector<NamedTensor>& whole = placement.tensors.whole;
  const auto has = [&](std::optional<Tensor> AdaptedModule::* slot) {
    return std::ranges::any_of(placement.tensors.modules, [&](const AdaptedModule& module) {
      return (module.*slot).has_value();
    });
  };
  for (const auto& [prefix, settings] : placement.settings) {
    const auto is_saved = [&own = settings](const NamedTensor& entry) {
      return own.saves_whole(entry.name);
    };
    for (const auto& [key, is_missing] :
         {std::pair("use_dora", settings.has_dora && !has(&AdaptedModule::magnitude)),
          std::pair("trainable_token_indices",
                    settings.has_tokens() && !has(&AdaptedModule::token_rows)),
          std::pair("modules_to_save",
                    settings.has_whole_modules() && std::ranges::none_of(whole, is_saved))}) {
      if (!is_missing) continue;
      placement.result.left_alone.push_back(
          {key,
           "the adapter's config has this setting, and the adapter has no tensor for it. If any "
           "was trained, it was not saved"});
    }
  }
}

}  // namespace

Adapter read_adapter(const Model& adapter, const Model& base) {
  return with_file(history_of(adapter).input.name, [&] {
    if (!is_adapter(adapter)) {
      fail(ErrorCode::invalid_argument,
           "this is no adapter: its tensors have no names such as 'lora_A' or 'lora_down'. To mix "
           "whole models, use `tensorkeep merge`");
    }
    Placement placement(adapter, base);
    // These come first, as they may grow a weight that a LoRA then adds to.
    place_whole_weights(placement);
    ModulePlacer(placement).run();
    check_apart(placement.result.updates);
    report_missing_settings(placement);
    report_missing_tensors(placement);
    return std::move(placement.result);
  });
}

}  // namespace tensorkeep::adapters
