#include <fmt/format.h>

#include <map>

#include "core/base/text.hpp"
#include "models/architectures/architecture.hpp"
#include "tensorkeep/partition.hpp"

// Megatron's scheme, from the roles of a family's tensors: the first matrix of each pair is split
// by outputs, the second by inputs, and the vocabulary by rows. Experts stay whole.
namespace tensorkeep {
namespace {

using families::Module;
using Sharing = families::Split;

void add_heads(const families::Stretch& stretch, EditableJson& rule) {
  if (stretch.heads > 0) rule[stretch.shares_heads ? "kv_heads" : "heads"] = stretch.heads;
}

/// Null for a module that each rank has whole.
EditableJson split_rule(const Module& module) {
  const Sharing split = module.role.split;
  if (split == Sharing::none) return nullptr;
  if (split == Sharing::vocabulary) return {{"dim", 0}, {"split", "chunk"}};
  // Outputs are the last dimension of both a bias and a weight that has its inputs first.
  const int outputs = module.has_inputs_first ? -1 : 0;
  const int inputs = module.has_inputs_first ? 0 : 1;
  EditableJson rule{{"dim", split == Sharing::experts   ? 0
                            : split == Sharing::outputs ? outputs
                                                        : inputs}};
  const std::vector<families::Stretch>& stretches = module.stretches;
  if (stretches.empty()) return rule;
  if (stretches.front().size == 0) {
    if (stretches.size() > 1) rule["sections"] = stretches.size();
    add_heads(stretches.front(), rule);
    return rule;
  }
  for (const families::Stretch& stretch : stretches)
    add_heads(stretch, rule["sections"].emplace_back(EditableJson{{"size", stretch.size}}));
  return rule;
}

/// What follows the module in a pattern. A bias is cut with its outputs.
std::string pattern_ending(const Module& module) {
  if (module.weight_ending.empty()) return module.bias_need == families::Need::never ? "" : "*";
  const bool has_cut_bias = module.role.split == Sharing::outputs;
  const bool has_whole_bias =
      module.role.split == Sharing::none && module.bias_need != families::Need::never;
  return has_cut_bias || has_whole_bias ? ".*" : module.weight_ending;
}

bool is_among_experts(const Module& module) {
  return ("." + module.name).find(".experts.") != std::string::npos;
}

class PlanWriter {
 public:
  explicit PlanWriter(const families::Architecture& architecture)
      : architecture_(architecture), layout_(architecture.layout()) {
    for (const Module& module : layout_.modules()) {
      if (module.stack != nullptr && !is_among_experts(module))
        firsts_.try_emplace({module.stack->pattern, module.name}, &module);
    }
  }

  EditableJson run() {
    for (const families::Apart& part : layout_.parts_apart()) add_apart(part);
    for (const families::Stack& stack : layout_.stacks())
      plan_["*" + stack.pattern + ".*"] = "layers";
    if (std::ranges::any_of(layout_.modules(), is_among_experts)) {
      plan_["*.experts.{}.*"] = {{"split", "experts"}, {"optional", true}};
      plan_["*.experts.[!0-9]*"] = {{"dim", 0}, {"optional", true}};
    }
    // A layer that differs from the first has rules of its own, which must come first.
    for (const bool is_first : {false, true}) {
      for (const Module& module : layout_.modules()) {
        if (module.stack == nullptr || is_among_experts(module)) continue;
        const Module& first = *firsts_.at({module.stack->pattern, module.name});
        if (is_first ? &module == &first : split_rule(module) != split_rule(first))
          add_in_layer(module, is_first);
      }
    }
    for (const Module& module : layout_.modules()) {
      if (module.stack == nullptr) add_outside_layers(module);
    }
    plan_["*"] = {{"stage", "last"}, {"optional", true}};
    return std::move(plan_);
  }

 private:
  void add_apart(const families::Apart& part) {
    // Such as the layers that predict further tokens, which are split as the others are.
    const auto is_in = [&](const families::Stack& stack) {
      return part.start.starts_with(stack.pattern.substr(0, stack.pattern.find('{')));
    };
    if (std::ranges::any_of(layout_.stacks(), is_in)) return;
    const EditableJson rule{
        {"split", "replicate"}, {"stage", part.is_input ? "first" : "last"}, {"optional", true}};
    plan_[part.start + "*"] = rule;
    plan_["*model." + part.start + "*"] = rule;
  }

  /// The shortest ending of its name that no module with another rule has.
  std::string glob_of(const Module& module) const {
    if (!module.plan_name.empty()) return "*." + module.plan_name;
    const std::string name = "." + module.name;
    for (std::size_t dot = name.size(); dot > 0;) {
      dot = name.rfind('.', dot - 1);
      const std::string ending = name.substr(dot);
      const auto clashes = [&](const auto& other) {
        return ("." + other.second->name).ends_with(ending) &&
               split_rule(*other.second) != split_rule(module);
      };
      const auto is_outside = [&](const Module& other) {
        return other.stack == nullptr && ("." + other.name).ends_with(ending);
      };
      // A name such as "weight" or "0" tells nothing apart.
      if (ending.size() > 3 && std::ranges::none_of(firsts_, clashes) &&
          std::ranges::none_of(layout_.modules(), is_outside))
        return "*" + ending;
    }
    return "*" + module.stack->pattern + name;
  }

  void add_in_layer(const Module& module, bool is_first) {
    EditableJson rule = split_rule(module);
    if (rule.is_null() && is_first) return;
    if (rule.is_null()) rule["split"] = "replicate";
    // A model with no attention under these names is not of this family.
    const bool has_heads = !module.stretches.empty() && module.stretches.front().heads > 0;
    const bool is_required =
        is_first && has_heads && module.choice == 0 && module.weight_need == families::Need::always;
    if (!is_required) rule["optional"] = true;
    const std::string glob = is_first ? glob_of(module) : "*" + module.full_name();
    plan_.emplace(glob + pattern_ending(module), std::move(rule));
  }

  void add_outside_layers(const Module& module) {
    EditableJson rule = split_rule(module);
    const std::string_view role = module.role.gguf_names;
    if (role == families::roles::head.gguf_names) {
      rule.update({{"stage", "last"}, {"optional", true}});
      plan_["*" + module.name + ".*"] = std::move(rule);
      return;
    }
    // A decoder that follows an encoder may start on any stage, and needs the embedding and the
    // encoder's last norm there.
    const bool has_two_stacks = layout_.stacks().size() > 1;
    if (!module.role.is_input && rule.is_null() && !has_two_stacks) return;
    const bool is_embedding = role == families::roles::embedding.gguf_names;
    rule["stage"] = has_two_stacks                            ? "every"
                    : is_embedding && architecture_.is_tied() ? "ends"
                    : module.role.is_input                    ? "first"
                                                              : "last";
    if (module.weight_need != families::Need::always || module.choice != 0 ||
        !module.tied_names.empty())
      rule["optional"] = true;
    plan_["*" + module.name + pattern_ending(module)] = rule;
    for (const std::string& name : module.tied_names) plan_["*" + name] = rule;
  }

  const families::Architecture& architecture_;
  const families::Layout& layout_;
  /// For each stack and each name in it, the module of the first layer that has one.
  std::map<std::pair<std::string, std::string>, const Module*> firsts_;
  EditableJson plan_ = EditableJson::object();
};

}  // namespace

std::string builtin_plan(std::string_view config) {
  const families::Architecture architecture(
      JsonDocument(config, "the config", ErrorCode::invalid_argument),
      "there is no built-in plan for {}. Give a plan; `tensorkeep families` lists the "
      "architectures that have one");
  return PlanWriter(architecture).run().dump(2);
}

}  // namespace tensorkeep
