#include "app/open_selection.hpp"

#include "app/exported_models.hpp"
#include "app/model_folder.hpp"
#include "app/open_adapters.hpp"
#include "core/base/fail.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/repack.hpp"

namespace tensorkeep {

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

  model = select(model, {options.root, options.include, options.exclude});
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
