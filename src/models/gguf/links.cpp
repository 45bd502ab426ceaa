#include "models/gguf/links.hpp"

#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t max_experts = 16384;

}  // namespace

std::string Link::name(std::uint64_t expert) const {
  return families::numbered(module->full_name(), expert) +
         (is_bias ? module->bias_ending : module->weight_ending);
}

Shape Link::shape() const {
  if (!is_bias) return module->stored_shape();
  const Shape& weight = module->shape;
  const bool has_all_experts = module->role.split == families::Split::experts && weight.size() == 3;
  return {weight.begin(), weight.begin() + (has_all_experts ? 2 : 1)};
}

std::vector<std::string> Link::gguf_names() const {
  const std::string start =
      module->stack != nullptr
          ? families::numbered(module->stack->gguf_pattern, module->layer) + "."
          : "";
  std::vector<std::string> names;
  Words(module->role.gguf_names).each([&](std::string_view name) {
    names.push_back(fmt::format("{}{}{}", start, name, is_bias ? ".bias" : module->gguf_ending));
  });
  return names;
}

bool Link::is(const families::Role& role) const {
  return !is_bias && std::string_view(module->role.gguf_names) == role.gguf_names;
}

families::Undo Link::apply(families::Tensors& tensors) const {
  std::vector<families::Undo> undos;
  if (module->has_inputs_first && !is_bias) undos.push_back(families::transposed()(tensors));
  if (module->experts > 0) undos.push_back(families::stacked()(tensors));
  for (const families::Change& change : is_bias ? module->bias_changes : module->weight_changes)
    undos.push_back(change(tensors));
  return [undos](families::Tensors& changed) {
    for (auto undo = undos.rbegin(); undo != undos.rend(); ++undo) (*undo)(changed);
  };
}

std::vector<Link> links_of(const families::Layout& layout,
                           const std::function<Fit(const Link&)>& fit_of) {
  // For each choice and each way: the worst fit among its weights, and then the best.
  std::map<std::size_t, std::map<std::size_t, std::pair<Fit, Fit>>> fits;
  for (const families::Module& module : layout.modules()) {
    if (module.experts > max_experts) {
      fail(ErrorCode::limit_exceeded, "the model has {} experts in a layer, and the most is {}",
           with_commas(module.experts), with_commas(max_experts));
    }
    if (module.choice == 0) continue;
    auto& [worst, best] =
        fits[module.choice].try_emplace(module.way, Fit::exact, Fit::absent).first->second;
    const Fit fit = fit_of({&module});
    if (module.weight_need == families::Need::always) worst = std::min(worst, fit);
    best = std::max(best, fit);
  }
  std::vector<Link> links;
  for (const families::Module& module : layout.modules()) {
    const auto by_fit = [](const auto& way) { return way.second; };
    if (module.choice != 0 &&
        std::ranges::max_element(fits[module.choice], {}, by_fit)->first != module.way)
      continue;
    links.push_back({&module});
    if (module.bias_need != families::Need::never) links.push_back({&module, true});
  }
  return links;
}

gguf::Value gguf_value_of(const EditableJson& json) {
  using gguf::Value;
  if (json.is_boolean()) return Value::flag(json.get<bool>());
  if (json.is_string()) return Value::text(json.get<std::string>());
  if (json.is_number_float()) return Value::real(json.get<float>());
  if (json.is_number()) return Value::count(json.get<std::uint32_t>());
  if (json.empty() || json[0].is_number_integer())
    return Value::list(json.get<std::vector<std::int32_t>>());
  if (json[0].is_string()) return Value::list(json.get<std::vector<std::string>>());
  if (json[0].is_number()) return Value::list(json.get<std::vector<float>>());
  Value flags{gguf::Kind::array};
  gguf::append_number(flags.bytes, static_cast<std::uint32_t>(gguf::Kind::flag));
  gguf::append_number<std::uint64_t>(flags.bytes, json.size());
  for (const EditableJson& flag : json) gguf::append_number(flags.bytes, flag.get<bool>());
  return flags;
}

EditableJson json_of(const gguf::Value& value) {
  if (value.kind == gguf::Kind::text) return value.as_text();
  return parse_editable("[" + value.as_text() + "]", "a key of the file")[0];
}

}  // namespace tensorkeep
