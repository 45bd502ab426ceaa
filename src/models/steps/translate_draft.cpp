#include "models/steps/translate_draft.hpp"

#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/steps/files_left_behind.hpp"
#include "tensorkeep/checksums.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/block_tensor.hpp"

namespace tensorkeep {
namespace {

void keep_blocks(Weight& weight, const Tensor& blocks) {
  const BlockType& type = block_type(BlockId::mxfp4);
  Part& part = weight.parts.front();
  part.tensor = decoded_blocks(blocks, type, part.tensor.shape());
  weight.encoding = {.name = part.name(),
                     .scheme = std::string(type.name),
                     .type = part.tensor.type(),
                     .decode = [values = part.tensor](DType dtype) { return cast(values, dtype); },
                     .blocks = blocks};
}

}  // namespace

void take_gguf_tensors(const GgufModel& made, Draft& draft) {
  std::map<std::string, std::size_t> origins;
  for (const Weight& weight : draft.weights) {
    const Part& part = weight.parts.front();
    for (const Name& name : part.names) origins.emplace(name.text, part.origin);
  }
  for (const auto& [key, value] : draft.metadata.value_or(Metadata())) {
    if (key != "format" && key != checksums_key)
      draft.skipped.push_back({key, "the input's metadata is not written to GGUF"});
  }
  draft.metadata.reset();
  draft.has_own_order = true;
  draft.weights.clear();
  for (const auto& [name, tensor] : made.checkpoint.tensors) {
    const auto origin = origins.find(made.input_names[draft.weights.size()]);
    const bool is_new = origin == origins.end();
    Weight& weight = draft.weights.emplace_back();
    weight.parts.push_back({{{name}}, tensor, is_new ? 0 : origin->second, is_new});
    if (const auto blocks = made.mxfp4_blocks.find(name); blocks != made.mxfp4_blocks.end())
      keep_blocks(weight, blocks->second);
  }
}

GgufModel translate_draft(const Model& stored, const Model& floats, Draft& draft) {
  if (!floats.folder)
    fail(ErrorCode::not_found, "GGUF needs the model's config.json and tokenizer");
  Checkpoint plain{.skipped = std::move(draft.skipped)};
  for (const Weight& weight : draft.weights) {
    const Part& part = weight.parts.front();
    for (const Name& name : part.names) {
      if (&name != &part.names.front() && !name.text.ends_with(".weight")) continue;
      plain.tensors.add(name.text, part.tensor);
    }
  }
  GgufModel result = translate_to_gguf(plain, *floats.folder, mxfp4_experts_in(stored.checkpoint));
  if (result.projector)
    result.projector->header.set("general.name", *result.header.find("general.name"));

  draft.skipped = result.checkpoint.skipped;
  report_files_left_behind(floats, draft);
  take_gguf_tensors(result, draft);
  return result;
}

}  // namespace tensorkeep
