#include "models/steps/translate_draft.hpp"

#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/checksums.hpp"

namespace tensorkeep {

GgufModel translate_draft(const Model& /*stored*/, const Model& model, Draft& draft) {
  if (!model.folder) fail(ErrorCode::not_found, "GGUF needs the model's config.json and tokenizer");
  Checkpoint floats{.skipped = std::move(draft.skipped)};
  std::map<std::string, std::size_t> origins;
  for (const Weight& weight : draft.weights) {
    const Part& part = weight.parts.front();
    for (const Name& name : part.names) {
      if (&name != &part.names.front() && !name.text.ends_with(".weight")) continue;
      floats.tensors.add(name.text, part.tensor);
      origins.emplace(name.text, part.origin);
    }
  }
  GgufModel result = translate_to_gguf(floats, *model.folder);
  result.header.set("general.name", gguf::Value::text(as_utf8(model.folder->name())));

  draft.skipped = result.checkpoint.skipped;
  for (const auto& [key, value] : draft.metadata.value_or(Metadata())) {
    if (key != "format" && key != checksums_key)
      draft.skipped.push_back({key, "the input's metadata is not written to GGUF"});
  }
  draft.metadata.reset();
  draft.has_own_order = true;
  draft.weights.clear();
  for (const auto& [name, tensor] : result.checkpoint.tensors) {
    const auto origin = origins.find(result.input_names[draft.weights.size()]);
    const bool is_new = origin == origins.end();
    draft.weights.emplace_back().parts.push_back(
        {{{name}}, tensor, is_new ? 0 : origin->second, is_new});
  }
  return result;
}

}  // namespace tensorkeep
