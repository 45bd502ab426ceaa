#include <algorithm>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/kernels/cast.hpp"
#include "models/adapters/placement.hpp"
#include "models/adapters/updated_tensor.hpp"
#include "models/architectures/changes.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::adapters {
namespace {

class WholeWeightPlacer {
 public:
  explicit WholeWeightPlacer(Placement& placement)
      : placement_(placement), base_(placement.base), updates_(placement.result.updates) {}

  void run() {
    std::vector<const NamedTensor*> twins;
    for (const NamedTensor& entry : placement_.tensors.whole) {
      with_tensor(entry.name, [&] {
        if (base_.twin_of(unwrapped(entry.name))) return twins.push_back(&entry);
        add(entry);
      });
    }
    for (const NamedTensor* entry : twins) with_tensor(entry->name, [&] { add_twin(*entry); });
    for (const AdaptedModule& module : placement_.tensors.modules) {
      if (module.token_rows) with_tensor(module.source, [&] { add_tokens(module); });
    }
    resize_logits_bias();
  }

 private:
  /// Whether it was trained by itself, and is not the base's own parameter.
  bool is_copy(const NamedTensor& entry) const {
    const auto [settings, name] = placement_.settings_for(entry.name);
    return !is_original(entry) && settings != nullptr && settings->saves_whole(name);
  }

  static bool is_original(const NamedTensor& entry) {
    return entry.name.find(".original_module.") != std::string::npos;
  }

  void add(const NamedTensor& entry) {
    const std::string name = unwrapped(entry.name);
    // With `bias="all"`, PEFT also saves the bias of the head that it copied, which is never used.
    if (is_original(entry) && is_task_head(name)) return;
    if (const auto weight = weight_named(name, entry.tensor.shape()))
      return replace(*weight, entry);
    if (!is_copy(entry) || !is_task_head(name))
      placement_.fail_unplaced(std::string(split_module(name).first), name);
    updates_.push_back({entry.name, name, Replacement{entry.tensor}});
  }

  /// The base stores it under another name, and the two must stay equal.
  void add_twin(const NamedTensor& entry) {
    const std::string name = unwrapped(entry.name);
    const std::string weight = base_.twin_of(name).value_or("");
    const auto earlier = std::ranges::find(updates_, weight, &Update::weight);
    if (earlier == updates_.end() && !is_copy(entry)) return replace(weight, entry);
    if (earlier == updates_.end() ||
        !have_same_values(std::get<Replacement>(earlier->change).values, entry.tensor))
      placement_.fail_unplaced(std::string(split_module(name).first), name);
  }

  void replace(const std::string& weight, const NamedTensor& entry) {
    const Tensor& old = *base_.find(weight);
    Tensor values = entry.tensor;
    const bool is_own = is_copy(entry);
    if (without_ones(values.shape()) == without_ones(old.shape())) {
      values = reshape(values, old.shape());
    } else if (!may_resize(weight, values.shape(), is_own)) {
      placement_.fail_misshapen(values.shape(), weight);
    }
    if (is_castable(values.dtype()) != is_castable(old.dtype())) {
      fail(ErrorCode::invalid_argument, "this tensor is {}, and the base's {} is {}. {}",
           dtype_name(values.dtype()), quote(weight), dtype_name(old.dtype()), check_base);
    }
    placement_.set_shape(weight, values.shape(), !is_own);
    updates_.push_back({entry.name, weight, Replacement{values, !is_own}});
  }

  std::optional<std::string> weight_named(const std::string& name, const Shape& shape) const {
    if (auto weight = base_.resolve(name)) return weight;
    const auto [module, ending] = split_module(name);
    const auto landings = placement_.diffusion().find(module, shape.empty() ? 1 : shape.front());
    if (landings.size() != 1 || landings[0].outputs || landings[0].first_output ||
        landings[0].has_inputs_first || (ending != "weight" && ending != "bias"))
      return std::nullopt;
    const std::string& weight = ending == "bias" ? landings[0].bias : landings[0].weight;
    return base_.find(weight) != nullptr ? std::optional(weight) : std::nullopt;
  }

  /// Only a vocabulary, and the labels of a classifier, can have another size.
  bool may_resize(const std::string& weight, const Shape& shape, bool is_own) const {
    const Shape& old = base_.find(weight)->shape();
    return (base_.token_weights().contains(weight) || (is_own && is_task_head(weight))) &&
           !old.empty() && shape.size() == old.size() && shape[0] > 0 &&
           std::equal(shape.begin() + 1, shape.end(), old.begin() + 1);
  }

  void add_tokens(const AdaptedModule& module) {
    const auto [settings, name] = placement_.settings_for(module.name);
    const auto* tokens = settings != nullptr ? settings->tokens_of(name) : nullptr;
    const Shape& given = module.token_rows->shape();
    if (tokens == nullptr || given.size() != 2 || given[0] != tokens->size()) {
      fail(ErrorCode::corrupt,
           "the adapter's config does not list a token for each row of this tensor. Keep "
           "adapter_config.json beside the adapter");
    }
    const auto weight = base_.resolve(name + ".weight");
    if (!weight) placement_.fail_unplaced(name, name + ".weight");
    Shape shape = placement_.shape_of(*weight);
    if (shape.size() != 2 || shape[1] != given[1]) placement_.fail_misshapen(given, *weight);
    for (const std::uint64_t token : std::set(tokens->begin(), tokens->end())) {
      if (token == shape[0]) ++shape[0];
      if (token < shape[0]) continue;
      fail(ErrorCode::invalid_argument,
           "the adapter trains token {}, and neither it nor the base has a row for token {}. Save "
           "the adapter with `save_embedding_layers=True`",
           token, shape[0]);
    }
    placement_.set_shape(*weight, shape, true);
    updates_.push_back({module.source, *weight, TokenRows{*tokens, *module.token_rows}});
    if (base_.model_type().ends_with("t5") && !base_.is_tied() &&
        base_.find("lm_head.weight") != nullptr) {
      placement_.result.left_alone.push_back(
          {"lm_head.weight",
           "this head has its own values, so the trained tokens do not replace its rows. With "
           "Transformers 5, PEFT takes every T5 to be tied and does replace them"});
    }
  }

  /// BART's is a buffer, which no adapter saves. Transformers gives new tokens a zero.
  void resize_logits_bias() {
    constexpr const char* name = "final_logits_bias";
    const Tensor* bias = base_.find(name);
    if (bias == nullptr || bias->shape().size() != 2 || base_.embedding().empty()) return;
    const Shape& old = bias->shape();
    const std::uint64_t size = placement_.shape_of(base_.embedding()).at(0);
    if (size == base_.find(base_.embedding())->shape()[0] || old[0] != 1) return;
    const Tensor longer = concatenate({*bias, families::zeros({bias->dtype(), {1, size}})}, 1);
    updates_.push_back({name, name, Replacement{crop(longer, {{0, 0}, {1, size}}), true}});
  }

  Placement& placement_;
  const BaseWeights& base_;
  std::vector<Update>& updates_;
};

}  // namespace

void place_whole_weights(Placement& placement) { WholeWeightPlacer(placement).run(); }

}  // namespace tensorkeep::adapters
