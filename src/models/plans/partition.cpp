#include "tensorkeep/partition.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/plans/cuts.hpp"
#include "models/plans/packed_cuts.hpp"
#include "models/plans/rule_index.hpp"
#include "models/weights/weight.hpp"

namespace tensorkeep {
namespace {

using Split = Rule::Split;
using Stage = Rule::Stage;

constexpr unsigned max_ranks = 1U << 20;

/// A tied weight is stored under one name, and the metadata maps its others to that one.
std::multimap<std::string, std::string> aliases_in(const Checkpoint& checkpoint) {
  std::multimap<std::string, std::string> aliases;
  for (const auto& [alias, name] : checkpoint.metadata.value_or(Metadata())) {
    if (is_tie(checkpoint.tensors, alias, name)) aliases.emplace(name, alias);
  }
  return aliases;
}

enum class Use : std::uint8_t { unmatched, shadowed, applied };

/// The first rule that decides `choice` for a part by its own name, unless it matches the weight.
template <class Choice>
std::optional<std::size_t> own_rule(const Plan& plan, Choice Rule::* choice, const RuleMatches& own,
                                    const RuleMatches& of_weight, std::vector<Use>& uses) {
  for (const auto& [at, number] : own) uses[at] = std::max(uses[at], Use::shadowed);
  for (const auto& [at, number] : own) {
    if (plan[at].*choice == Choice::unspecified) continue;
    if (of_weight.contains(at)) break;
    uses[at] = Use::applied;
    return at;
  }
  return std::nullopt;
}

void check_rule(const Rule& rule, Use use) {
  const bool is_numbered = rule.split == Split::experts || rule.stage == Stage::layers;
  if (is_numbered && rule.pattern.find("{}") == std::string::npos) {
    fail(ErrorCode::invalid_argument, "the pattern {} needs {{}} in the place of the number",
         quote(rule.pattern));
  }
  if (use == Use::shadowed && !rule.optional) {
    fail(ErrorCode::invalid_argument,
         "the pattern {} decides nothing, as earlier rules take all that it matches. Put it before "
         "them",
         quote(rule.pattern));
  }
  if (use == Use::unmatched && !rule.optional) {
    fail(ErrorCode::not_found,
         "the pattern {} matches no tensor. It must match a whole name, or be marked optional",
         quote(rule.pattern));
  }
}

bool is_declared(const QuantizedWeight* weight) {
  return weight != nullptr && weight->packing && weight->packing->is_declared;
}

/// Cutting one tensor of such a module might part codes from their scales.
std::set<std::string_view> modules_of_unknown_scheme(const Checkpoint& checkpoint) {
  std::set<std::string_view> modules;
  if (!checkpoint.quantization_fault) return modules;
  std::set<std::string_view> declared;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    if (is_declared(&weight)) declared.insert(weight.parts.begin(), weight.parts.end());
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!is_wide_float(tensor.dtype()) && !tensor.shape().empty() && !declared.contains(name))
      modules.insert(split_module(name).first);
  }
  return modules;
}

QuantizedWeight share_of(QuantizedWeight weight, const Cut& cut) {
  weight.type.shape = shape_of(cut, weight.type.shape);
  weight.decode = [whole = weight.decode, cut](DType dtype) { return cut_out(whole(dtype), cut); };
  weight.stored_bytes = 0;
  const auto refuse = [](std::size_t /*dimension*/) -> std::vector<PartSplit> {
    fail(ErrorCode::unsupported, "it is a share already. Split the whole model");
  };
  weight.packing = std::make_shared<Packing>(Packing{refuse});
  return weight;
}

}  // namespace

Partition::Partition(Checkpoint checkpoint, Plan plan, unsigned world_size, unsigned stages)
    : checkpoint_(std::move(checkpoint)),
      plan_(std::move(plan)),
      world_size_(world_size),
      stages_(stages),
      assignments_(checkpoint_.tensors.size()) {
  if (world_size == 0 || stages == 0 || world_size > max_ranks / stages) {
    fail(ErrorCode::invalid_argument, "there must be from 1 to {} ranks in all",
         with_commas(max_ranks));
  }
  std::map<std::string_view, std::size_t> weights;
  for (std::size_t at = 0; at < checkpoint_.quantized.size(); ++at) {
    if (!checkpoint_.quantized[at].packing) continue;
    for (const std::string& part : checkpoint_.quantized[at].parts) weights.emplace(part, at);
  }
  for (std::size_t index = 0; index < assignments_.size(); ++index) {
    if (const auto found = weights.find(checkpoint_.tensors[index].name); found != weights.end())
      assignments_[index].weight = found->second;
  }
  try {
    match();
  } catch (const Error& error) {
    // The plan may name a weight whose parts were not recognised.
    if (error.code() != ErrorCode::not_found || !checkpoint_.quantization_fault) throw;
    throw Error(*checkpoint_.quantization_fault);
  }
  check_splits();
}

void Partition::check_splits() {
  const std::set<std::string_view> unknown = modules_of_unknown_scheme(checkpoint_);
  Splits splits;
  for (std::size_t index = 0; index < assignments_.size(); ++index) {
    Assignment& assignment = assignments_[index];
    const Rule* rule = cutting_rule(assignment.split_rule);
    if (rule == nullptr) continue;
    const NamedTensor& entry = checkpoint_.tensors[index];
    const QuantizedWeight* weight =
        assignment.weight ? &checkpoint_.quantized[*assignment.weight] : nullptr;
    if (world_size_ > 1 && !is_declared(weight) && unknown.contains(split_module(entry.name).first))
      throw Error(*checkpoint_.quantization_fault);
    // Whether a tensor can be split does not depend on whether a rank has it.
    if (weight != nullptr) {
      follow_weight(assignment, entry, splits);
      continue;
    }
    with_tensor(entry.name, [&] {
      const Cut first = cut_of(*rule, entry.tensor.shape(), 0, world_size_);
      if (dtype_bits(entry.tensor.dtype()) < 8) cut_out(entry.tensor, first);
    });
  }
  share_parts(splits);
  for (std::size_t index = 0; index < assignments_.size(); ++index) check_own_rules(index);
  check_other_scales();
}

void Partition::match() {
  std::vector<Use> uses(plan_.size(), Use::unmatched);
  const auto aliases = aliases_in(checkpoint_);
  const RuleIndex rules(plan_);
  std::map<std::size_t, Numbered> experts;
  std::map<std::size_t, Numbered> layers;
  std::vector<std::uint64_t> fixed(stages_);
  for (std::size_t index = 0; index < assignments_.size(); ++index) {
    const auto& [stored_name, tensor] = checkpoint_.tensors[index];
    Assignment& assignment = assignments_[index];
    const QuantizedWeight* weight =
        assignment.weight ? &checkpoint_.quantized[*assignment.weight] : nullptr;
    const std::string& name = weight != nullptr ? weight->name : stored_name;
    RuleMatches matches;
    rules.add_matches(name, matches);
    for (auto [alias, end] = aliases.equal_range(name); alias != end; ++alias)
      rules.add_matches(alias->second, matches);
    if (is_declared(weight)) {
      rules.add_matches(weight->parts.front(), matches);
      RuleMatches own;
      rules.add_matches(stored_name, own);
      assignment.own_split_rule = own_rule(plan_, &Rule::split, own, matches, uses);
      assignment.own_stage_rule = own_rule(plan_, &Rule::stage, own, matches, uses);
    }
    bool has_stage = false;
    for (const auto& [at, number] : matches) {
      const Rule& rule = plan_[at];
      uses[at] = std::max(uses[at], Use::shadowed);
      if (rule.split != Split::unspecified && !assignment.split_rule) {
        assignment.split_rule = at;
        uses[at] = Use::applied;
        if (rule.split == Split::experts) experts[at][number].push_back(index);
      }
      if (rule.stage != Stage::unspecified && !std::exchange(has_stage, true)) {
        assignment.stage_kind = rule.stage;
        uses[at] = Use::applied;
        if (rule.stage == Stage::layers) layers[at][number].push_back(index);
      }
    }
    for (unsigned stage = 0; stage < stages_ && assignment.stage_kind != Stage::layers; ++stage) {
      if (is_on_stage(assignment, stage)) fixed[stage] += tensor.bytes();
    }
  }
  for (std::size_t at = 0; at < plan_.size(); ++at) check_rule(plan_[at], uses[at]);
  for (const auto& [rule, numbered] : experts) assign_experts(numbered);
  if (stages_ > 1) assign_layers(layers, fixed);
}

void Partition::assign_experts(const Numbered& experts) {
  if (experts.size() % world_size_ != 0) {
    throw make_error(ErrorCode::invalid_argument,
                     "{} experts cannot be shared evenly among {} ranks. Use another number of "
                     "ranks, or split each expert",
                     experts.size(), world_size_)
        .in_tensor(checkpoint_.tensors[experts.begin()->second.front()].name);
  }
  std::size_t position = 0;
  for (const auto& [number, tensors] : experts) {
    const auto owner = static_cast<unsigned>(position++ / (experts.size() / world_size_));
    for (const std::size_t index : tensors) assignments_[index].owner = owner;
  }
}

void Partition::assign_layers(const std::map<std::size_t, Numbered>& stacks,
                              const std::vector<std::uint64_t>& fixed) {
  std::vector<const std::vector<std::size_t>*> layers;
  std::vector<std::uint64_t> bytes;
  for (const auto& [rule, numbered] : stacks) {
    for (const auto& [number, tensors] : numbered) {
      layers.push_back(&tensors);
      std::uint64_t& sum = bytes.emplace_back();
      for (const std::size_t index : tensors) sum += checkpoint_.tensors[index].tensor.bytes();
    }
  }
  if (layers.size() < stages_) {
    fail(ErrorCode::invalid_argument,
         "the plan finds {} layers for {} stages. Use fewer stages, or a rule such as "
         "\"*.layers.{{}}.*\": \"layers\"",
         layers.size(), stages_);
  }
  const std::vector<unsigned> stages = balance_stages(bytes, fixed);
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    for (const std::size_t index : *layers[layer]) assignments_[index].stage = stages[layer];
  }
}

bool Partition::is_on_stage(const Assignment& assignment, unsigned stage) const {
  switch (assignment.stage_kind) {
    case Stage::first:
      return stage == 0;
    case Stage::last:
      return stage == stages_ - 1;
    case Stage::ends:
      return stage == 0 || stage == stages_ - 1;
    case Stage::layers:
      return stage == assignment.stage;
    default:
      return true;
  }
}

void Partition::check_rank(unsigned rank, unsigned stage) const {
  if (rank < world_size_ && stage < stages_) return;
  fail(ErrorCode::invalid_argument,
       "there is no rank {} of {} in stage {} of {}. Both count from 0", rank, world_size_, stage,
       stages_);
}

std::optional<Cut> Partition::planned_cut(std::size_t index, unsigned rank, unsigned stage) const {
  check_rank(rank, stage);
  const Assignment& assignment = assignments_.at(index);
  if (!is_on_stage(assignment, stage)) return std::nullopt;
  if (!assignment.split_rule) return Cut();
  const Rule& rule = plan_[*assignment.split_rule];
  if (rule.split == Split::replicate) return Cut();
  if (rule.split == Split::experts) {
    return assignment.owner == rank ? std::optional(Cut{.is_exclusive = true}) : std::nullopt;
  }
  if (!assignment.weight)
    return cut_of(rule, checkpoint_.tensors[index].tensor.shape(), rank, world_size_);
  return assignment.part
             ? cut_of(rule, checkpoint_.quantized[*assignment.weight].type.shape, rank, world_size_)
             : Cut();
}

std::optional<Cut> Partition::cut(std::size_t index, unsigned rank, unsigned stage) const {
  auto planned = planned_cut(index, rank, stage);
  const Assignment& assignment = assignments_[index];
  if (!planned || !assignment.part) return planned;
  return cut_of_part(*assignment.part, checkpoint_.tensors[index].tensor,
                     checkpoint_.quantized[*assignment.weight].type.shape, *planned);
}

Checkpoint Partition::share(unsigned rank, unsigned stage) const {
  check_rank(rank, stage);
  // The metadata stays that of the whole model, which the shares are joined into again.
  Checkpoint share{.metadata = checkpoint_.metadata,
                   .quantization_fault = checkpoint_.quantization_fault,
                   .other_scales = checkpoint_.other_scales};
  for (std::size_t index = 0; index < assignments_.size(); ++index) {
    const NamedTensor& entry = checkpoint_.tensors[index];
    const Assignment& assignment = assignments_[index];
    const auto planned = planned_cut(index, rank, stage);
    if (!planned || (assignment.part && assignment.part->is_dropped)) continue;
    const QuantizedWeight* weight =
        assignment.weight ? &checkpoint_.quantized[*assignment.weight] : nullptr;
    share.tensors.add(entry.name, with_tensor(entry.name, [&] {
                        return assignment.part ? share_of_part(*assignment.part, entry.tensor,
                                                               weight->type.shape, *planned)
                                               : cut_out(entry.tensor, *planned);
                      }));
    if (weight != nullptr && entry.name == weight->parts.front())
      share.quantized.push_back(share_of(*weight, *planned));
  }
  for (QuantizedWeight& weight : share.quantized) {
    std::erase_if(weight.parts,
                  [&](const std::string& part) { return share.tensors.find(part) == nullptr; });
    for (const std::string& part : weight.parts)
      weight.stored_bytes += share.tensors.at(part).bytes();
  }
  return share;
}

std::uint64_t Partition::stretches(unsigned rank, unsigned stage) const {
  std::uint64_t count = 0;
  for (std::size_t index = 0; index < assignments_.size(); ++index) {
    const auto part = cut(index, rank, stage);
    if (!part) continue;
    const Shape& shape =
        part->view.empty() ? checkpoint_.tensors[index].tensor.shape() : part->view;
    for (const Box& box : boxes_of(*part, shape)) {
      if (element_count(box.size) == 0) continue;
      count += box.size == shape
                   ? 1
                   : element_count(std::span(shape).first(part->dimension.value_or(0)));
    }
  }
  return count;
}

}  // namespace tensorkeep
