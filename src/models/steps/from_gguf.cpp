#include "core/base/fail.hpp"
#include "models/config/text_folder.hpp"
#include "models/derive/derive.hpp"
#include "models/gguf/translate_back.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {

Model from_gguf(const Model& model) {
  const History& before = history_of(model);
  if (model.format != "gguf" || (!before.gguf && !before.input.open_gguf)) {
    throw make_error(ErrorCode::invalid_argument,
                     "only a GGUF model can be given Transformers' layout, and this one is {}. "
                     "Leave out --layout",
                     model.format)
        .in_file(before.input.name);
  }
  const gguf::Header header =
      before.gguf ? *before.gguf : gguf::read_header(before.input.open_gguf());

  std::map<std::string, std::string> files;
  Model result = derive(model, [&](Draft& draft) {
    for (const Skipped& entry : draft.skipped) {
      if (entry.is_tensor) throw Error(ErrorCode::unsupported, entry.reason).in_tensor(entry.name);
    }
    std::map<std::string, std::size_t> origins;
    for (const Weight& weight : draft.weights)
      origins.emplace(weight.name(), weight.parts.front().origin);
    TransformersModel made = translate_from_gguf(header, model.checkpoint.tensors);
    files = std::move(made.files);
    std::ranges::move(made.checkpoint.skipped, std::back_inserter(draft.skipped));
    draft.metadata = made.checkpoint.metadata;
    draft.has_own_order = true;
    draft.weights.clear();
    for (const auto& [name, tensor] : made.checkpoint.tensors) {
      const std::string& input = made.input_names[draft.weights.size()];
      draft.weights.emplace_back().parts.push_back(
          {{{name}}, tensor, input.empty() ? 0 : origins.at(input), input.empty()});
    }
  });

  History& history = change_history(result);
  history.gguf = nullptr;
  // The files beside the GGUF file are not this model's.
  history.input = {.name = before.input.name,
                   .format = before.input.format,
                   .location = before.input.location,
                   .is_folder = true};
  history.input.has_config = true;
  result.format = "safetensors";
  const gguf::Value* name = header.find("general.name");
  result.folder = text_folder(name != nullptr ? name->as_text() : "model", std::move(files));
  return result;
}

}  // namespace tensorkeep
