#include <algorithm>
#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/plans/cuts.hpp"
#include "models/plans/packed_cuts.hpp"
#include "models/schemes/scales.hpp"
#include "tensorkeep/partition.hpp"

// The members of `Partition` that keep codes and their scales together.
namespace tensorkeep {
namespace {

using Positions = std::map<std::string_view, std::size_t>;

Positions positions_in(const TensorMap& tensors) {
  Positions positions;
  for (const NamedTensor& entry : tensors) positions.emplace(entry.name, positions.size());
  return positions;
}

bool is_same_cut(const std::optional<Cut>& left, const std::optional<Cut>& right) {
  if (!left || !right) return left.has_value() == right.has_value();
  return left->dimension == right->dimension && left->ranges == right->ranges &&
         left->view == right->view;
}

/// Whether scales of an unknown layout could have a number for each stretch of `dimension`.
bool may_run_along(const Shape& scales, const Shape& codes, std::size_t dimension) {
  if (element_count(scales) <= 1) return false;
  if (scales.size() == codes.size()) return scales[dimension] > 1;
  return std::ranges::count(scales, codes[dimension]) > 0;
}

}  // namespace

const Rule* Partition::cutting_rule(std::optional<std::size_t> position) const {
  if (!position) return nullptr;
  const Rule& rule = plan_[*position];
  return rule.split == Rule::Split::even || rule.split == Rule::Split::chunk ? &rule : nullptr;
}

bool Partition::is_expert(const Assignment& assignment) const {
  return assignment.split_rule && plan_[*assignment.split_rule].split == Rule::Split::experts;
}

std::optional<Cut> Partition::cut_as(const Assignment& assignment, const Tensor& part,
                                     unsigned rank) const {
  const Rule* rule = cutting_rule(assignment.split_rule);
  if (rule == nullptr || !assignment.part || !assignment.weight) return Cut();
  const Shape& shape = checkpoint_.quantized[*assignment.weight].type.shape;
  return cut_of_part(*assignment.part, part, shape, cut_of(*rule, shape, rank, world_size_));
}

void Partition::follow_weight(Assignment& assignment, const NamedTensor& part,
                              Splits& splits) const {
  assignment.part = nullptr;
  const Rule* rule = cutting_rule(assignment.split_rule);
  if (rule == nullptr || !assignment.weight) return;
  const QuantizedWeight& weight = checkpoint_.quantized[*assignment.weight];
  with_tensor(weight.name, [&] {
    const Cut first = cut_of(*rule, weight.type.shape, 0, world_size_);
    if (world_size_ == 1) return;
    const auto [all, is_new] = splits.try_emplace(*assignment.weight);
    if (is_new) {
      for (PartSplit& each : weight.packing->split(first.dimension.value_or(0)))
        all->second.emplace(each.name, std::make_shared<PartSplit>(each));
    }
    const auto found = all->second.find(part.name);
    assignment.part = found != all->second.end()
                          ? found->second
                          : std::make_shared<PartSplit>(PartSplit{part.name});
    // Every other edge is a sum of those of the first rank and the last.
    for (const unsigned rank : {0U, world_size_ - 1}) cut_as(assignment, part.tensor, rank);
  });
}

void Partition::check_own_rules(std::size_t index) const {
  const Assignment& assignment = assignments_[index];
  const auto& [name, tensor] = checkpoint_.tensors[index];
  if (!assignment.weight) return;
  const auto reject = [&, &part = name](std::size_t rule) {
    throw make_error(ErrorCode::invalid_argument,
                     "it follows its weight {}, and the rule for {} asks for something else. "
                     "Remove that rule, or narrow its pattern",
                     quote(checkpoint_.quantized[*assignment.weight].name),
                     quote(plan_[rule].pattern))
        .in_tensor(part);
  };
  if (const auto at = assignment.own_stage_rule;
      at && stages_ > 1 && plan_[*at].stage != assignment.stage_kind)
    reject(*at);
  const auto at = assignment.own_split_rule;
  if (!at || world_size_ == 1) return;
  if ((plan_[*at].split == Rule::Split::experts) != is_expert(assignment)) reject(*at);
  const Rule* rule = cutting_rule(at);
  for (const unsigned rank : {0U, world_size_ - 1}) {
    const Cut asked = with_tensor(name, [&, &shape = tensor.shape()] {
      return rule != nullptr ? cut_of(*rule, shape, rank, world_size_) : Cut();
    });
    if (!is_same_cut(asked, cut_as(assignment, tensor, rank))) reject(*at);
  }
}

void Partition::share_parts(Splits& splits) {
  if (checkpoint_.quantized.size() < 2) return;
  const Positions positions = positions_in(checkpoint_.tensors);
  for (std::size_t at = 0; at < checkpoint_.quantized.size(); ++at) {
    const QuantizedWeight& weight = checkpoint_.quantized[at];
    if (!weight.packing || weight.parts.empty()) continue;
    const auto codes = positions.find(weight.parts.front());
    for (const std::string& name : weight.parts) {
      const auto part = positions.find(name);
      if (codes == positions.end() || part == positions.end()) continue;
      // The part has followed the first weight that lists it.
      Assignment& given = assignments_[part->second];
      if (given.weight == at) continue;
      const NamedTensor& entry = checkpoint_.tensors[part->second];
      Assignment needed = assignments_[codes->second];
      needed.weight = at;
      follow_weight(needed, entry, splits);
      for (unsigned rank = 0; rank < world_size_; ++rank) {
        if (is_same_cut(cut_as(given, entry.tensor, rank), cut_as(needed, entry.tensor, rank)))
          continue;
        throw make_error(ErrorCode::invalid_argument,
                         "it is a part of both {} and {}, which the plan cuts differently. Give "
                         "the two the same rule",
                         quote(checkpoint_.quantized[given.weight.value_or(at)].name),
                         quote(weight.name))
            .in_tensor(name);
      }
      if (is_expert(given) && !(is_expert(needed) && needed.owner == given.owner))
        given.split_rule.reset();
      if (given.stage_kind != needed.stage_kind || given.stage != needed.stage)
        given.stage_kind = Rule::Stage::every;
    }
  }
}

void Partition::check_other_scales() const {
  if (world_size_ == 1) return;
  const std::vector<OtherScale> scales = quant::loose_scales(checkpoint_);
  if (scales.empty()) return;
  const Positions positions = positions_in(checkpoint_.tensors);
  for (const OtherScale& each : scales) {
    const auto codes = positions.find(each.codes);
    const auto scale = positions.find(each.name);
    if (codes == positions.end() || scale == positions.end()) continue;
    const Rule* rule = cutting_rule(assignments_[codes->second].split_rule);
    const auto own = assignments_[scale->second].split_rule;
    // A rule that cuts the scale, or has just its name, is the author's word on the layout.
    if (rule == nullptr || cutting_rule(own) != nullptr ||
        (own && plan_[*own].pattern == each.name))
      continue;
    const Shape& shape = checkpoint_.tensors[codes->second].tensor.shape();
    const std::size_t dimension = cut_of(*rule, shape, 0, world_size_).dimension.value_or(0);
    if (may_run_along(checkpoint_.tensors[scale->second].tensor.shape(), shape, dimension)) {
      throw make_error(ErrorCode::unsupported,
                       "it is quantized with {}, in a layout that is not known. Add a rule for "
                       "that name, which cuts it to match or replicates it",
                       quote(each.name))
          .in_tensor(each.codes);
    }
  }
}

}  // namespace tensorkeep
