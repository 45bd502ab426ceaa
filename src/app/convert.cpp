#include "tensorkeep/convert.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "app/conversion.hpp"
#include "app/convert_adapter.hpp"
#include "app/convert_state.hpp"
#include "app/convert_to_torch.hpp"
#include "app/destination.hpp"
#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/file_types.hpp"
#include "models/schemes/writers.hpp"

namespace tensorkeep {
namespace {

/// Before anything is read.
void check_options(const ConvertOptions& options, bool is_to_gguf) {
  if (options.keep_classes && !options.to_torch)
    fail(ErrorCode::invalid_argument, "--keep-classes needs --to-torch");
  if (options.quantize.empty() && !options.keep_float.empty())
    fail(ErrorCode::invalid_argument, "--keep-float needs --quantize");
  if (!options.quantize_only.empty() && (options.quantize.empty() || is_to_gguf)) {
    fail(ErrorCode::invalid_argument,
         "--quantize-only needs --quantize and a safetensors output. For GGUF, use --dtype-for");
  }
  if (!options.layout.empty() && options.layout != "transformers" && options.layout != "torch") {
    fail(ErrorCode::invalid_argument, "there is no layout {}. Use 'torch' or 'transformers'",
         quote(options.layout));
  }
  if (options.layout == "transformers" && is_to_gguf)
    fail(ErrorCode::invalid_argument,
         "--layout transformers needs a folder as the output, not GGUF");
  if (!options.imatrix.empty() && !is_to_gguf)
    fail(ErrorCode::invalid_argument, "--imatrix needs an output whose name ends in .gguf");
  if (!options.base.empty() && !is_to_gguf) {
    fail(ErrorCode::invalid_argument,
         "--base is for writing an adapter by itself as GGUF, and the output's name does not end "
         "in .gguf. To merge the adapter into its base, use `convert BASE OUT --adapter ADAPTER`");
  }
  const std::string name = lower_case(options.quantize);
  if (name.empty() ||
      (is_to_gguf ? find_file_type(name) != nullptr : quant::find_writer(name) != nullptr))
    return;
  std::vector<std::string_view> types;
  for (const FileType& type : file_types()) types.push_back(type.name);
  fail(ErrorCode::invalid_argument,
       "{} cannot be written as {}. A folder takes {}; a name that ends in .gguf takes {}",
       is_to_gguf ? "GGUF" : "safetensors", quote(options.quantize),
       fmt::join(quant::writer_names(), ", "), fmt::join(types, ", "));
}

QuantizeOptions quantize_options(const ConvertOptions& options) {
  return {options.keep_float, options.dtype_for, options.quantize_only, options.imatrix};
}

/// For GGUF, `dtype` is the file's type, as norms must stay F32.
Model export_gguf(Model model, const ConvertOptions& options) {
  std::string_view type = options.quantize;
  if (options.dtype && !type.empty()) {
    change_history(model).left_alone.push_back(
        {std::string(dtype_name(*options.dtype)),
         fmt::format("this dtype has no effect, as {} decides the type of every tensor", type)});
  } else if (options.dtype) {
    type = float_file_type(*options.dtype).name;
  } else if (type.empty() && options.input.dequantize && model.format == "gguf") {
    type = "F32";
  }
  return to_gguf(model, type, quantize_options(options));
}

/// GGUF keeps a router's bias in F32, and so does Transformers: its values differ so little that
/// rounding them sends tokens to other experts.
CastOptions cast_options(const Model& model, const ConvertOptions& options) {
  CastOptions cast{options.dtype, options.dtype_for};
  if (options.layout != "transformers" || !options.dtype || dtype_bits(*options.dtype) >= 32)
    return cast;
  const auto is_bias = [](const NamedTensor& entry) {
    return entry.name.ends_with(".e_score_correction_bias");
  };
  if (std::ranges::any_of(model.checkpoint.tensors, is_bias))
    cast.dtype_for.push_back({"*.e_score_correction_bias", DType::f32});
  return cast;
}

void report_unwidened(Model& model) {
  const TensorMap& tensors = model.checkpoint.tensors;
  const auto is_fp8 = [](const NamedTensor& entry) {
    return is_float8(entry.tensor.dtype()) && entry.tensor.decoder();
  };
  const auto first = std::ranges::find_if(tensors, is_fp8);
  if (first == tensors.end()) return;
  change_history(model).left_alone.push_back(
      {first->name,
       fmt::format("FP8 with no scale stays FP8 unless a dtype is given, and the model "
                   "has {}",
                   count_of(std::ranges::count_if(tensors, is_fp8), "such tensor"))});
}

Model open_verified(const Location& from, ConvertOptions options, Wants wants) {
  options.input.verify = std::max(options.input.verify, Verify::if_present);
  return open_selection(from, options, wants);
}

}  // namespace

void check_conversion(const std::filesystem::path& to, const ConvertOptions& options) {
  check_options(options, is_gguf_name(to));
  if (quant::find_writer(lower_case(options.quantize)) == &quant::fp8_comfy_writer &&
      to.extension() != ".safetensors") {
    fail(ErrorCode::invalid_argument,
         "fp8-comfy is one file, which only ComfyUI loads. End the output's name in .safetensors");
  }
  with_file(Location(to).text(), [&] { check_writable(to); });
  if (options.to_torch) check_to_torch(to, options);
}

Report save_converted(Model model, const std::filesystem::path& to, const ConvertOptions& options) {
  const TensorMap before_casts = options.to_torch ? model.checkpoint.tensors : TensorMap();
  if (is_gguf_name(to)) {
    model = export_gguf(std::move(model), options);
  } else {
    if (options.dtype || !options.dtype_for.empty())
      model = cast_model(model, cast_options(model, options));
    if (!options.quantize.empty())
      model = quantize(model, options.quantize, quantize_options(options));
    report_unwidened(model);
  }
  if (options.to_torch) return save_as_torch(model, before_casts, to, options);
  return save(model, to,
              {options.metadata, options.max_shard_bytes, options.checksum, options.dry_run,
               options.force, options.durable, options.transfer});
}

Report convert(const std::filesystem::path& from, const std::filesystem::path& to,
               const ConvertOptions& options) {
  check_conversion(to, options);
  if (options.to_torch) {
    if (auto report = convert_state_to_torch(from, to, options)) return std::move(*report);
  }
  if (options.keep_structure) return convert_keeping_structure(from, to, options);
  Model model = open_verified(from, options,
                              is_gguf_name(to)           ? Wants::gguf
                              : options.quantize.empty() ? Wants::as_stored
                                                         : Wants::floats);
  if (options.tied == Tied::drop) model = drop_tied(model);
  if (is_gguf_name(to)) model = translated_if_adapter(std::move(model), options.base);
  return save_converted(std::move(model), to, options);
}

}  // namespace tensorkeep
