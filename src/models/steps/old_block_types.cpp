#include "models/steps/old_block_types.hpp"

#include <algorithm>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/gguf/type_mix.hpp"

namespace tensorkeep {

void remember_block_types(const Model& base, Model& merged) {
  if (base.format != "gguf") return;
  std::set<std::string_view> still_blocks;
  for (const QuantizedWeight& weight : merged.checkpoint.quantized)
    still_blocks.insert(weight.name);
  History& history = change_history(merged);
  for (const QuantizedWeight& weight : base.checkpoint.quantized) {
    if (weight.blocks && !still_blocks.contains(weight.name))
      history.block_types[weight.name] = weight.scheme;
  }

  // A head that was untied starts as a copy of the embedding.
  constexpr const char* head = "output.weight";
  constexpr const char* embedding = "token_embd.weight";
  if (base.checkpoint.tensors.find(head) != nullptr ||
      merged.checkpoint.tensors.find(head) == nullptr)
    return;
  const auto& quantized = base.checkpoint.quantized;
  const auto blocks = std::ranges::find(quantized, embedding, &QuantizedWeight::name);
  if (blocks != quantized.end()) {
    history.block_types[head] = blocks->scheme;
  } else if (history.block_types.contains(embedding)) {
    history.block_types[head] = history.block_types[embedding];
  }
}

const BlockType* OldBlockTypes::find(const Weight& weight, const std::vector<std::string>& names) {
  const auto name =
      std::ranges::find_if(names, [&](const auto& each) { return types_.contains(each); });
  if (name == names.end() || weight.encoding || weight.parts.front().tensor.dtype() != DType::f32)
    return nullptr;
  const BlockType& type = *std::ranges::find(block_types(), types_.at(*name), &BlockType::name);
  if (type.can_encode && (has_importance_ || !needs_importance(weight.name(), type.id, nullptr))) {
    ++restored_;
    if (type.id != BlockId::q8_0) coarse_.push_back(weight.name());
    return &type;
  }
  widened_[std::string(type.name)].push_back(weight.name());
  return &block_type(BlockId::q8_0);
}

void OldBlockTypes::report(Draft& draft) const {
  // Each value was on its type's grid, so a change of less than half a step is rounded away.
  if (!coarse_.empty()) {
    draft.left_alone.push_back(
        {coarse_.front(),
         fmt::format(
             "adapted weights such as this one, {} in all, keep their types of fewer than 8 "
             "bits, whose rounding can undo much of a small adapter. To keep its effect, "
             "give --quantize Q8_0, or merge it into the unquantized model",
             with_commas(coarse_.size()))});
  }
  for (const auto& [name, weights] : widened_) {
    const bool can_encode = std::ranges::find(block_types(), name, &BlockType::name)->can_encode;
    draft.left_alone.push_back(
        {weights.front(),
         fmt::format("the adapted weights that were {}, {} in all, are now Q8_0, as that type {}",
                     name, with_commas(weights.size()),
                     can_encode ? "needs --imatrix" : "can only be read")});
  }
}

}  // namespace tensorkeep
