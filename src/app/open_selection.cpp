#include "app/open_selection.hpp"

#include "app/exported_models.hpp"
#include "app/model_folder.hpp"
#include "app/open_adapters.hpp"
#include "app/open_archive.hpp"
#include "core/base/fail.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/repack.hpp"

namespace tensorkeep {
namespace {

/// Changes `model` to the one in its archive that `root` leads into. Gives the rest of the root.
std::string narrow_to_member(Model& model, const std::string& root) {
  const History& history = history_of(model);
  auto member =
      history.input.model_at && !history.origins ? history.input.model_at(root) : std::nullopt;
  if (!member) return root;
  Input& input = change_history(member->first).input;
  input.name = history.input.name;
  input.location = history.input.location;
  for (const Skipped& entry : model.checkpoint.skipped) {
    if (entry.name == files_beside_archive) member->first.checkpoint.skipped.push_back(entry);
  }
  model = std::move(member->first);
  return std::move(member->second);
}

}  // namespace

Model open_selection(const Location& location, const ConvertOptions& options, Wants wants) {
  return selection_of(open_to_select(location, options.input, wants), options, wants);
}

Model open_to_select(const Location& location, const OpenOptions& options, Wants wants) {
  // Whether an unreadable tensor matters depends on the selection.
  OpenOptions lenient = options;
  lenient.skip_unsupported = true;
  lenient.dequantize = false;
  lenient.decode_torch_tensors |= options.dequantize || wants != Wants::as_stored;
  lenient.adapters.clear();
  return open_model_at(location, lenient);
}

Model selection_of(Model model, const ConvertOptions& options, Wants wants) {
  const std::string root = narrow_to_member(model, options.root);
  const auto is_narrow = [](const NamedTensor& entry) {
    return is_float8(entry.tensor.dtype()) || entry.tensor.decoder();
  };
  if (options.input.dequantize && model.checkpoint.quantized.empty() &&
      std::ranges::none_of(model.checkpoint.tensors, is_narrow))
    change_history(model).left_alone.push_back({"dequantize", "the model has no quantized weight"});
  if (options.layout == "transformers") model = from_gguf(model);
  if (options.layout == "torch") take_config_of_export(model);
  // GGUF's blocks give floats already, and are copied where their type stays, as gpt-oss's are.
  const bool has_blocks = model.format == "gguf" ||
                          (wants == Wants::gguf && !mxfp4_experts_in(model.checkpoint).empty());
  if (options.input.dequantize || (wants != Wants::as_stored && !has_blocks))
    model = dequantize(model);
  if (options.layout == "torch") model = to_torch_layout(model);
  model = with_adapters(std::move(model), options.input);

  model = select(model, {root, options.include, options.exclude});
  for (const Skipped& entry : model.checkpoint.skipped) {
    if (!entry.is_tensor || options.input.skip_unsupported) continue;
    throw make_error(ErrorCode::unsupported, "{}, or leave it out with --exclude", entry.reason)
        .in_tensor(entry.name)
        .in_file(history_of(model).input.name);
  }
  if (model.checkpoint.tensors.empty()) {
    throw Error(ErrorCode::not_found, "the options leave out every tensor that can be read")
        .in_file(history_of(model).input.name);
  }
  if (!options.rename.empty()) return rename(model, options.rename);
  return model;
}

}  // namespace tensorkeep
