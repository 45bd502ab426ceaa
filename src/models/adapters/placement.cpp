#include "models/adapters/placement.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/kernels/cast.hpp"

namespace tensorkeep::adapters {
namespace {

/// Diffusers' settings go by the prefixes of the tensors, which a conversion may have changed.
std::map<std::string, LoraSettings> settings_that_fit(const Model& adapter,
                                                      std::vector<Note>& left_alone) {
  std::map<std::string, LoraSettings> settings = settings_of(adapter, left_alone);
  const auto has_prefix = [&](const NamedTensor& entry) {
    return entry.name.starts_with(settings.begin()->first);
  };
  if (settings.size() == 1 && std::ranges::none_of(adapter.checkpoint.tensors, has_prefix))
    return {{"", std::move(settings.begin()->second)}};
  return settings;
}

}  // namespace

Placement::Placement(const Model& adapter_model, const Model& base_model)
    : adapter(adapter_model),
      settings(settings_that_fit(adapter_model, result.left_alone)),
      tensors(sort_tensors(adapter_model.checkpoint)),
      base(base_model),
      base_model_(base_model) {}

const DiffusionNames& Placement::diffusion() const {
  return diffusion_ ? *diffusion_ : diffusion_.emplace(base_model_);
}

std::pair<const LoraSettings*, std::string> Placement::settings_for(const std::string& name) const {
  auto found = settings.find(name.substr(0, name.find('.') + 1));
  if (found == settings.end()) found = settings.find("");
  if (found == settings.end()) return {nullptr, unwrapped(name)};
  std::string inner = unwrapped(name.substr(found->first.size()));
  // Transformers 5 dropped this level of CLIP, and patterns may have been written before that.
  if (found->first.starts_with("text_encoder") && inner.starts_with("encoder.layers."))
    inner.insert(0, "text_model.");
  return {&found->second, std::move(inner)};
}

Shape Placement::shape_of(const std::string& weight) const {
  if (const auto found = shapes_.find(weight); found != shapes_.end()) return found->second;
  const Tensor& tensor = *base.find(weight);
  if (is_castable(tensor.dtype())) return tensor.shape();
  fail(ErrorCode::unsupported, "the base's {} is {}, and an adapter is merged only into floats",
       quote(weight), dtype_name(tensor.dtype()));
}

void Placement::set_shape(const std::string& weight, const Shape& shape, bool is_shared) {
  for (const std::string& name : is_shared ? base.tied_with(weight) : std::vector{weight})
    shapes_[name] = shape;
}

void Placement::fail_unplaced(const std::string& module, const std::string& wanted) const {
  if (base.twin_of(wanted)) {
    fail(
        ErrorCode::unsupported,
        "the base ties this weight to {}, and its architecture cannot untie them. Load the adapter "
        "with PEFT instead of merging it",
        quote(*base.twin_of(wanted)));
  }
  const std::string named = base_named_by(adapter);
  std::string hint = diffusion().hint_for(module);
  if (hint.empty()) {
    hint = fmt::format("{}{}. If only the names differ, convert the adapter with --rename first",
                       check_base, named.empty() ? "" : ", as its config names " + quote(named));
  }
  fail(ErrorCode::not_found, "the base has no weight for this tensor. The nearest names are {}. {}",
       base.nearest_to(wanted), hint);
}

void Placement::fail_misshapen(const Shape& given, const std::string& weight) const {
  fail(ErrorCode::invalid_argument,
       "this tensor is for a weight of {}, and the base's {} is {}. The nearest names are {}. {}",
       format_shape(given), quote(weight), format_shape(shape_of(weight)), base.nearest_to(weight),
       check_base);
}

Shape without_ones(Shape shape) {
  std::erase(shape, std::uint64_t{1});
  return shape;
}

}  // namespace tensorkeep::adapters
