#include "tensorkeep/convert.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "app/convert_to_gguf.hpp"
#include "app/destination.hpp"
#include "app/model_config.hpp"
#include "app/model_folder.hpp"
#include "app/quantized_report.hpp"
#include "app/read_from.hpp"
#include "app/selection.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/file_plan.hpp"
#include "models/gguf/file_types.hpp"
#include "models/schemes/quantize.hpp"
#include "tensorkeep/checksums.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

/// A saved state's structure describes the tensors as they were, so it cannot outlive a change.
void drop_state_structure(Checkpoint& checkpoint, ConvertReport& report) {
  if (!checkpoint.metadata || checkpoint.metadata->erase("tensorkeep.state") == 0) return;
  checkpoint.metadata->erase("tensorkeep.state.version");
  report.skipped.push_back(
      {"tensorkeep.state", "the structure for `load_state` no longer fits the tensors"});
}

void add_metadata(Checkpoint& checkpoint, const Metadata& added, bool is_for_torch) {
  if (added.empty() && !is_for_torch) return;
  Metadata merged = added;
  if (checkpoint.metadata) merged.merge(*checkpoint.metadata);
  // Transformers wants to be told the framework.
  if (is_for_torch) merged.emplace("format", "pt");
  checkpoint.metadata = std::move(merged);
}

/// The scheme for a folder; empty for none, or for a type of GGUF.
std::string check_quantize(const ConvertOptions& options, bool is_to_gguf) {
  if (options.quantize.empty() && !options.keep_float.empty())
    fail(ErrorCode::invalid_argument, "--keep-float needs --quantize");
  std::string name = lower_case(options.quantize);
  const bool is_for_folder = std::ranges::find(folder_schemes, name) != folder_schemes.end();
  if (name.empty() || (is_to_gguf ? find_file_type(name) != nullptr : is_for_folder))
    return is_to_gguf ? "" : name;
  std::vector<std::string_view> types;
  for (const FileType& type : file_types()) types.push_back(type.name);
  fail(ErrorCode::invalid_argument,
       "{} cannot be written as {}. A folder takes {}; a name that ends in .gguf takes {}",
       is_to_gguf ? "GGUF" : "safetensors", quote(options.quantize),
       fmt::join(folder_schemes, ", "), fmt::join(types, ", "));
}

/// Writes safetensors: cast, quantized or as they are.
class Conversion {
 public:
  Conversion(const Model& model, Selection selection, const ConvertOptions& options,
             ConvertReport& report)
      : options_(options),
        report_(report),
        result_{.metadata = selection.checkpoint.metadata},
        losses_(std::make_shared<std::vector<CastLosses>>(selection.checkpoint.tensors.size())) {
    const Checkpoint& chosen = selection.checkpoint;
    const Checkpoint typed = options.dtype ? cast(chosen, *options.dtype) : chosen;
    bool is_changed =
        chosen.tensors.size() != model.checkpoint.tensors.size() || !options.quantize.empty();
    for (std::size_t index = 0; index < chosen.tensors.size(); ++index) {
      const auto& [name, tensor] = chosen.tensors[index];
      const TensorType& type = typed.tensors[index].tensor.type();
      result_.tensors.add(name, counting_cast(tensor, type.dtype, {losses_, &(*losses_)[index]}));
      report.tensors.push_back({name, std::move(selection.input_names[index]), type});
      is_changed |= type != tensor.type() || name != report.tensors.back().input_name;
    }
    if (is_changed) drop_state_structure(result_, report);
  }

  void quantize_as(const std::string& scheme, const Location& input) {
    check_globs_match(options_.keep_float, report_);
    quantization_ =
        quantize(result_, scheme, model_type_in(*folder_around(input)), options_.keep_float);
    result_ = quantization_->checkpoint;
    std::map<std::string, std::string> inputs;
    for (const ConvertedTensor& tensor : report_.tensors) inputs[tensor.name] = tensor.input_name;
    report_.tensors.clear();
    for (const auto& [name, tensor] : result_.tensors) {
      const auto same = inputs.find(name);
      report_.tensors.push_back({name,
                                 same != inputs.end()
                                     ? same->second
                                     : inputs[name.substr(0, name.rfind(".weight")) + ".weight"],
                                 tensor.type()});
    }
  }

  void write(const Location& input, const Model& model, const Location& output,
             bool is_dequantized) {
    for (const NamedTensor& entry : result_.tensors) report_.bytes += entry.tensor.bytes();
    const ConfigChange change{options_.dtype, is_dequantized,
                              quantization_ ? quantization_->config : ""};
    Destination destination(input, model, report_.bytes, output, options_, change, report_.skipped);
    report_.copied = destination.copied();
    // MLX's name for its format would keep Transformers from loading the floats.
    if (is_dequantized && result_.metadata) result_.metadata->erase("format");
    add_metadata(result_, options_.metadata, model.format == "torch" || destination.is_folder());
    if (options_.checksum) request_checksums(result_.metadata);
    unsigned passes = 1;
    if (!options_.dry_run) {
      Checkpoint named{.metadata = result_.metadata};
      for (const auto& [name, tensor] : result_.tensors)
        named.tensors.add(name, read_from(input.text(), tensor));
      passes = destination.write(named).passes;
    } else if (!destination.is_folder()) {
      with_file(output.text(), [&] { plan_file(result_); });
    }
    if (quantization_) report_.quantized = report_on(quantization_->weights);
    for (std::size_t index = 0; index < losses_->size() && !quantization_; ++index) {
      report_.tensors[index].overflowed = (*losses_)[index].overflowed / passes;
      report_.tensors[index].underflowed = (*losses_)[index].underflowed / passes;
    }
  }

 private:
  const ConvertOptions& options_;
  ConvertReport& report_;
  Checkpoint result_;
  std::shared_ptr<std::vector<CastLosses>> losses_;
  std::optional<Quantization> quantization_;
};

}  // namespace

ConvertReport convert(const fs::path& from, const fs::path& to, const ConvertOptions& options) {
  const bool is_to_gguf = lower_case(to.extension().native()) == ".gguf";
  const std::string scheme = check_quantize(options, is_to_gguf);
  if (is_to_gguf && options.checksum)
    fail(ErrorCode::invalid_argument, "only safetensors files can have checksums. Use `hash`");
  check_writable(to);
  const Location input = resolved(from);
  const Location output = resolved(to);
  // Whether an unreadable tensor matters depends on the selection.
  OpenOptions lenient = options.input;
  lenient.skip_unsupported = true;
  lenient.dequantize = false;
  lenient.verify = std::max(lenient.verify, Verify::if_present);
  const Model model = open_model_at(input, lenient);
  const bool wants_floats = options.input.dequantize || is_to_gguf || !scheme.empty();
  Selection selection = with_file(input.text(), [&] {
    // By way of F32, the cast can count what it loses, and rounds once.
    const auto dtype = options.dtype || is_to_gguf ? std::optional(DType::f32) : std::nullopt;
    return select(wants_floats ? dequantize(model.checkpoint, dtype) : model.checkpoint, options);
  });
  ConvertReport report{.format = model.format,
                       .skipped = selection.checkpoint.skipped,
                       .deselected = selection.deselected,
                       .unsafe_imports = model.unsafe_imports};
  if (is_to_gguf) {
    convert_to_gguf(input, model, selection, output, options, report);
    return report;
  }
  Conversion conversion(model, std::move(selection), options, report);
  if (!scheme.empty()) with_file(input.text(), [&] { conversion.quantize_as(scheme, input); });
  conversion.write(input, model, output, wants_floats && !model.checkpoint.quantized.empty());
  return report;
}

}  // namespace tensorkeep
