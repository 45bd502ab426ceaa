#include "convert.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/base/text.hpp"
#include "errors.hpp"
#include "interpreter.hpp"
#include "models/steps/dtype_rules.hpp"
#include "tensorkeep/convert.hpp"
#include "tensorkeep/shards.hpp"

namespace tensorkeep::python {
namespace {

using Texts = std::vector<std::string>;

ConvertOptions options_of(const nb::dict& given) {
  SaveModelOptions saving = save_options_of(given);
  ConvertOptions options{.input = open_options_of(given),
                         .root = nb::cast<std::string>(given["root"]),
                         .include = nb::cast<Texts>(given["include"]),
                         .exclude = nb::cast<Texts>(given["exclude"]),
                         .rename = renamings_of(given["rename"]),
                         .tied = nb::cast<bool>(given["drop_tied"]) ? Tied::drop : Tied::keep,
                         .metadata = std::move(saving.metadata),
                         .max_shard_bytes = saving.max_shard_bytes,
                         .dry_run = saving.dry_run,
                         .force = saving.force,
                         .durable = saving.durable,
                         .transfer = std::move(saving.transfer),
                         .quantize = nb::cast<std::string>(given["quantize"]),
                         .keep_float = nb::cast<Texts>(given["keep_float"]),
                         .checksum = saving.checksum,
                         .dtype_for = dtype_rules_of(given["dtype_for"]),
                         .quantize_only = nb::cast<Texts>(given["quantize_only"]),
                         .layout = nb::cast<std::string>(given["layout"]),
                         .keep_structure = nb::cast<bool>(given["keep_structure"]),
                         .to_torch = nb::cast<bool>(given["to_torch"]),
                         .keep_classes = nb::cast<bool>(given["keep_classes"])};
  if (!given["imatrix"].is_none()) options.imatrix = path_text_of(given["imatrix"]);
  if (!given["base"].is_none()) options.base = path_text_of(given["base"]);
  if (!given["dtype"].is_none()) options.dtype = dtype_named(given["dtype"]);
  return options;
}

nb::list to_pairs(const std::vector<Note>& notes) {
  nb::list pairs;
  for (const Note& note : notes) pairs.append(nb::make_tuple(printable(note.name), note.reason));
  return pairs;
}

nb::dict convert_files(nb::handle input, nb::handle output, const nb::dict& given) {
  const ConvertOptions options = options_of(given);
  const std::filesystem::path from = path_of(input);
  const std::filesystem::path to = path_of(output);
  return to_python(without_gil([&] { return convert(from, to, options); }));
}

nb::dict merge_inputs(const nb::list& inputs, nb::handle output, std::vector<double> weights,
                      bool is_slerp, const nb::dict& given) {
  const ConvertOptions options = options_of(given);
  const MergeOptions merging{std::move(weights), is_slerp ? MergeMethod::slerp : MergeMethod::sum};
  std::vector<std::filesystem::path> from;
  for (const nb::handle input : inputs) from.push_back(path_of(input));
  const std::filesystem::path to = path_of(output);
  return to_python(without_gil([&] { return merge(from, to, merging, options); }));
}

}  // namespace

std::vector<Renaming> renamings_of(nb::handle pairs) {
  std::vector<Renaming> rules;
  for (const nb::handle pair : pairs) {
    rules.push_back({std::string(text_of(pair[0], "the text to replace")),
                     std::string(text_of(pair[1], "the new text"))});
  }
  return rules;
}

std::vector<DTypeRule> dtype_rules_of(nb::handle pairs) {
  std::vector<DTypeRule> rules;
  for (const nb::handle pair : pairs) {
    const auto pattern = nb::cast<std::string>(pair[0]);
    const auto blocks = gguf_type_rule(pattern, nb::cast<std::string>(pair[1]));
    rules.push_back(blocks ? *blocks : DTypeRule{pattern, dtype_named(pair[1])});
  }
  return rules;
}

SaveModelOptions save_options_of(const nb::dict& given) {
  SaveModelOptions options{.metadata = metadata_of(given["metadata"]).value_or(Metadata()),
                           .checksum = nb::cast<bool>(given["checksum"]),
                           .dry_run = nb::cast<bool>(given["dry_run"]),
                           .force = nb::cast<bool>(given["force"]),
                           .durable = nb::cast<bool>(given["durable"]),
                           .transfer = interruptible()};
  if (const auto size = nb::cast<std::optional<std::string>>(given["max_shard_size"]))
    options.max_shard_bytes = parse_size(*size);
  return options;
}

nb::dict to_python(const Report& report) {
  nb::list tensors;
  for (const ConvertedTensor& each : report.tensors) {
    tensors.append(nb::make_tuple(each.name, each.input_name, to_str(dtype_name(each.type.dtype)),
                                  nb::tuple(to_list(each.type.shape)), each.overflowed,
                                  each.underflowed));
  }
  nb::list quantized;
  for (const QuantizedTensor& each : report.quantized) {
    quantized.append(nb::make_tuple(each.name, each.scheme, nb::tuple(to_list(each.shape)),
                                    each.bits, each.rms_error, each.relative_error));
  }
  nb::dict result;
  result["quantized"] = quantized;
  result["format"] = report.format;
  result["tensors"] = tensors;
  result["nbytes"] = report.bytes;
  result["skipped"] = to_python(report.skipped);
  result["left_alone"] = to_pairs(report.left_alone);
  result["changed"] = to_pairs(report.changed);
  result["deselected"] = report.deselected;
  result["copied"] = to_printable_list(report.copied);
  result["written"] = to_printable_list(report.written);
  result["unsafe_imports"] = to_printable_list(report.unsafe_imports);
  return result;
}

void bind_convert(nb::module_& module) {
  using namespace nb::literals;
  module.def("is_gguf_type",
             [](const std::string& name) { return gguf_type_rule("", name).has_value(); });
  module.def("convert", convert_files, "input"_a.none(), "output"_a.none(), "options"_a);
  module.def("merge", merge_inputs, "inputs"_a, "output"_a.none(), "weights"_a, "is_slerp"_a,
             "options"_a);
}

}  // namespace tensorkeep::python
