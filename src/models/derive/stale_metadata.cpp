#include "models/derive/stale_metadata.hpp"

#include <map>

#include "core/base/text.hpp"
#include "models/config/editable_json.hpp"
#include "models/config/words.hpp"
#include "models/schemes/marks.hpp"
#include "models/schemes/scales.hpp"

namespace tensorkeep {
namespace {

constexpr Words scheme_keys =
    "general.quantization_version general.quantized_by quantize.imatrix.file "
    "quantize.imatrix.dataset quantize.imatrix.entries_count quantize.imatrix.chunks_count "
    "auto_gptq_version gptq_bits gptq_group_size gptq_desc_act gptq_damp_percent "
    "gptq_is_marlin_format";
/// What the reader of text keeps about a table, after the tensor's name.
constexpr Words label_endings = "columns rows words title";

void follow_labels(const Checkpoint& input, Mapped& result) {
  Metadata& metadata = *result.checkpoint.metadata;
  std::multimap<std::string, Metadata::node_type> labels;
  for (auto at = metadata.begin(); at != metadata.end();) {
    const auto [tensor, ending] = split_module((at++)->first);
    if (!label_endings.contains(ending) || input.tensors.find(tensor) == nullptr) continue;
    std::string name(tensor);
    labels.emplace(std::move(name), metadata.extract(std::prev(at)));
  }
  for (std::size_t index = 0; index < result.parts.size() && !labels.empty(); ++index) {
    const Part& part = *result.parts[index];
    const auto& before = part.names.front().before;
    if (!before || part.tensor.shape() != input.tensors[part.origin].tensor.shape()) continue;
    while (auto label = labels.extract(*before)) {
      Metadata::node_type& pair = label.mapped();
      pair.key() = part.name() + pair.key().substr(before->size());
      metadata.insert(std::move(pair));
    }
  }
  for (const auto& [tensor, pair] : labels)
    result.checkpoint.skipped.push_back(
        {pair.key(), "it describes a tensor that is left out or cut"});
}

/// ComfyUI lists the quantized modules, with or without the prefix of a whole checkpoint.
void follow_layer_marks(Mapped& result) {
  constexpr std::string_view prefix = "model.diffusion_model.";
  Checkpoint& output = result.checkpoint;
  const auto mark = output.metadata->find(quant::layers_mark);
  if (mark == output.metadata->end() || output.quantization_fault) return;
  const auto has_codes = [](const Part* part) { return quant::may_be_codes(part->tensor.dtype()); };
  if (std::ranges::none_of(result.parts, has_codes))
    return remove_listed(output, quant::layers_mark, "no weight is quantized any more");
  if (result.moves.empty()) return;

  std::map<std::string_view, const Move*> moves;
  for (const Move& move : result.moves) moves.emplace(move.before, &move);
  EditableJson json = parse_editable(mark->second, quant::layers_mark);
  if (!json.is_object() || !json["layers"].is_object()) return;
  EditableJson layers = EditableJson::object();
  for (const auto& [module, layer] : json["layers"].items()) {
    auto found = moves.find(module + ".weight");
    const bool is_short = found == moves.end();
    if (is_short) found = moves.find(std::string(prefix) + module + ".weight");
    if (found != moves.end() && !found->second->after) continue;
    std::string name =
        found == moves.end() ? module : std::string(split_module(*found->second->after).first);
    if (is_short && name.starts_with(prefix)) name.erase(0, prefix.size());
    append_member(layers, std::move(name), layer);
  }
  if (layers == json["layers"]) return;
  json["layers"] = std::move(layers);
  mark->second = json_text(json);
  result.draft.changed.push_back({mark->first, "its layers follow the tensors' names"});
}

}  // namespace

void update_metadata(const Checkpoint& input, Mapped& result) {
  Checkpoint& output = result.checkpoint;
  bool has_other_types = false;
  bool is_changed = result.parts.size() != input.tensors.size();
  for (const Part* part : result.parts) {
    const auto& [name, tensor] = input.tensors[part->origin];
    has_other_types |= part->tensor.dtype() != tensor.dtype();
    is_changed |= part->name() != name || !part->tensor.is_same_as(tensor);
  }
  const auto schemes_of = [](const Checkpoint& checkpoint) {
    std::map<std::string_view, std::size_t> counts;
    for (const QuantizedWeight& weight : checkpoint.quantized) ++counts[weight.scheme];
    return counts;
  };
  // Leaving weights out does not change how the others are stored.
  const bool is_recoded =
      (result.moves.empty() || output.quantized.empty()) && schemes_of(input) != schemes_of(output);
  if (!is_changed && !is_recoded && result.moves.empty()) return;

  remove_stale_keys(output, has_other_types || is_recoded);
  if (is_recoded) remove_listed(output, scheme_keys, "it describes the input's quantization");
  follow_labels(input, result);
  follow_layer_marks(result);
  if (!result.moves.empty() && output.metadata->contains("lora_adapter_metadata")) {
    result.draft.left_alone.push_back(
        {"lora_adapter_metadata", "it names the input's modules, and may no longer fit"});
  }
}

}  // namespace tensorkeep
