#include "models/derive/map_weights.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/tensor/packing.hpp"
#include "models/derive/stale_metadata.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/scales.hpp"

namespace tensorkeep {
namespace {

Draft draft_of(const Checkpoint& input) {
  Draft draft{weights_of(input), input.metadata, input.skipped, input.quantization_fault};
  if (draft.metadata) {
    std::erase_if(*draft.metadata,
                  [&](const auto& pair) { return is_tie(input.tensors, pair.first, pair.second); });
  }
  return draft;
}

/// How to cut a weight names its parts, so that follows their names.
std::shared_ptr<const Packing> renamed_packing(const Weight& weight, const TensorMap& input) {
  std::map<std::string, std::string> names;
  for (const Part& part : weight.parts) names.emplace(input[part.origin].name, part.name());
  const auto split = [names, inner = weight.encoding->packing](std::size_t dimension) {
    std::vector<PartSplit> parts = inner->split(dimension);
    for (PartSplit& part : parts) {
      if (const auto found = names.find(part.name); found != names.end()) part.name = found->second;
    }
    return parts;
  };
  auto packing = std::make_shared<Packing>(*weight.encoding->packing);
  packing->split = split;
  return packing;
}

QuantizedWeight describe(const Weight& weight, const TensorMap& input) {
  QuantizedWeight described = *weight.encoding;
  described.parts.clear();
  described.stored_bytes = described.blocks ? described.blocks->bytes() : 0;
  for (const Part& part : weight.parts) {
    described.parts.push_back(part.name());
    if (!described.blocks) described.stored_bytes += part.tensor.bytes();
  }
  if (described.packing && described.parts != weight.encoding->parts)
    described.packing = renamed_packing(weight, input);
  return described;
}

[[noreturn]] void fail_clash(const Name& name, const std::vector<const Part*>& earlier) {
  std::string other = "a key of the metadata";
  for (const Part* part : earlier) {
    for (const Name& each : part->names) {
      if (&each != &name && each.text == name.text) other = quote(each.before.value_or(each.text));
    }
  }
  throw make_error(ErrorCode::invalid_argument,
                   "it and {} would both be named {}. Change the renaming", other, quote(name.text))
      .in_tensor(name.before.value_or(name.text));
}

void add_parts(Mapped& result) {
  Checkpoint& output = result.checkpoint;
  std::vector<const Part*> all;
  all.reserve(result.draft.weights.size());
  for (const Weight& weight : result.draft.weights) {
    for (const Part& part : weight.parts) all.push_back(&part);
  }
  if (!result.draft.has_own_order && !std::ranges::is_sorted(all, {}, &Part::origin))
    std::ranges::stable_sort(all, {}, &Part::origin);

  result.parts.reserve(all.size());
  for (const Part* part : all) {
    // Two weights may share a scale.
    const Part* last = result.parts.empty() ? nullptr : result.parts.back();
    if (last != nullptr && last->origin == part->origin && last->name() == part->name()) continue;
    try {
      output.tensors.add(part->name(), part->tensor);
    } catch (const Error&) {
      fail_clash(part->names.front(), result.parts);
    }
    result.parts.push_back(part);
  }
}

void add_ties(Mapped& result) {
  Checkpoint& output = result.checkpoint;
  for (const Part* part : result.parts) {
    for (const Name& alias : std::span(part->names).subspan(1)) {
      if (!output.metadata) output.metadata.emplace();
      if (output.tensors.find(alias.text) != nullptr ||
          !output.metadata->emplace(alias.text, part->name()).second)
        fail_clash(alias, result.parts);
    }
  }
}

/// Scales stay scales under other names, and when their codes are left out.
void add_other_scales(const Checkpoint& input, Mapped& result) {
  if (input.other_scales.empty() && input.quantized.empty()) return;
  Checkpoint& output = result.checkpoint;
  std::map<std::string_view, std::string_view> names;
  for (const Part* part : result.parts) {
    if (!part->is_new) names.emplace(input.tensors[part->origin].name, part->name());
  }
  const auto after = [&](const std::string& name) {
    const auto found = names.find(name);
    return std::string(found != names.end() ? found->second : "");
  };
  for (const auto& [name, codes] : input.other_scales) {
    if (names.contains(name)) output.other_scales.push_back({after(name), after(codes)});
  }
  for (const QuantizedWeight& weight : input.quantized) {
    if (weight.parts.empty() || names.contains(weight.parts.front())) continue;
    for (const std::string& part : weight.parts) {
      if (names.contains(part)) output.other_scales.push_back({after(part)});
    }
  }
}

std::size_t count_names(const std::vector<Weight>& weights) {
  std::size_t count = 0;
  for (const Weight& weight : weights)
    count += weight.parts.empty() ? 0 : weight.parts.front().names.size();
  return count;
}

bool has_other_names(const std::vector<Weight>& weights) {
  return std::ranges::any_of(weights, [](const Weight& weight) {
    return !weight.parts.empty() &&
           std::ranges::any_of(weight.parts.front().names,
                               [](const Name& name) { return name.before != name.text; });
  });
}

std::vector<Move> moves_between(const Checkpoint& input, const std::vector<Weight>& output) {
  std::map<std::string_view, std::string> after;
  for (const Weight& weight : output) {
    if (weight.parts.empty()) continue;
    std::vector<std::string> names = weight.names();
    for (std::size_t index = 0; index < names.size(); ++index) {
      if (const auto& before = weight.parts.front().names[index].before)
        after.emplace(*before, std::move(names[index]));
    }
  }
  std::vector<Move> moves;
  bool has_any = false;
  for (const Weight& weight : weights_of(input)) {
    const Part& codes = weight.parts.front();
    // No config names these.
    if (quant::is_mark(codes.name()) || quant::is_attention_scale({codes.name(), codes.tensor}))
      continue;
    std::vector<std::string> names = weight.names();
    for (std::size_t index = 0; index < names.size(); ++index) {
      const auto found = after.find(codes.names[index].text);
      Move& move = moves.emplace_back(Move{std::move(names[index])});
      if (found != after.end()) move.after = found->second;
      has_any |= move.after != move.before;
    }
  }
  return has_any ? moves : std::vector<Move>();
}

}  // namespace

Mapped map_weights(const Checkpoint& input, const std::function<void(Draft&)>& step) {
  Mapped result{.draft = draft_of(input)};
  Draft& draft = result.draft;
  const std::size_t names_before = count_names(draft.weights);
  step(draft);

  Checkpoint& output = result.checkpoint;
  output.metadata = std::move(draft.metadata);
  output.skipped = std::move(draft.skipped);
  output.quantization_fault = std::move(draft.quantization_fault);
  add_parts(result);
  for (const Weight& weight : draft.weights) {
    if (weight.encoding && !weight.parts.empty())
      output.quantized.push_back(describe(weight, input.tensors));
  }
  add_other_scales(input, result);
  if (count_names(draft.weights) != names_before || has_other_names(draft.weights))
    result.moves = moves_between(input, draft.weights);
  if (output.metadata) update_metadata(input, result);
  add_ties(result);
  return result;
}

}  // namespace tensorkeep
