#include "app/convert_to_torch.hpp"

#include <fmt/ranges.h>

#include "app/destination.hpp"
#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/open_state.hpp"
#include "app/other_files.hpp"
#include "app/read_from.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/repeating_progress.hpp"
#include "core/safetensors/shard_index.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/state/other_names.hpp"
#include "formats/to_torch/state_archive.hpp"
#include "formats/to_torch/torch_writer.hpp"
#include "formats/torch/layouts.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/checksums.hpp"
#include "transforms/views/bands.hpp"

namespace tensorkeep {
namespace {

/// A saved state, or a pickle as one. Empty for any other file.
std::optional<OpenedPickle> open_as_state(const SourcePtr& source, const Location& input,
                                          const Location& output, const OpenOptions& options) {
  if (is_compressed_but_no_state(source)) return std::nullopt;
  const StateFile file = state_file(source, options);
  // Of a program, the tensors are all that can be kept.
  const bool is_pickle = file.is_pickle() && !is_torch_program(file.content);
  if (!is_pickle && file.format != "safetensors") return std::nullopt;
  return open_whole_state(file, input, output, options);
}

/// The marks of how a file was written mean nothing in a pickle.
void report_metadata(const Checkpoint& checkpoint, bool has_ties, Report& report) {
  for (const auto& [key, value] : checkpoint.metadata.value_or(Metadata())) {
    if (key == "format" || key == checksums_key || key == state::version_key ||
        key == state::structure_key || (has_ties && is_tie(checkpoint.tensors, key, value)))
      continue;
    report.skipped.push_back({key, "a file of torch's has no place for metadata"});
  }
}

void report_imports(const to_torch::StateArchive& pickled, Report& report) {
  std::vector<std::string> names;
  for (const auto& [name, use] : pickled.imports) {
    names.push_back(abbreviate(name));
    if (is_harmless(name, use)) continue;
    report.left_alone.push_back(
        {name,
         "the output imports this, and it is not known to be harmless: loading the output can run "
         "it. Allow it only if you trust the input, or leave out --keep-classes"});
  }
  if (pickled.has_unnamed_classes)
    names.emplace_back("the classes of its NumPy dtypes and generators");
  if (!names.empty()) {
    report.left_alone.insert(
        report.left_alone.begin(),
        {"add_safe_globals",
         fmt::format("with weights_only=True, torch.load needs {}", fmt::join(names, ", "))});
  }
  for (const std::string& what : pickled.needs_full_pickle) {
    report.left_alone.push_back(
        {"weights_only",
         fmt::format("torch loads {} only with weights_only=False, which runs a file's code",
                     what)});
  }
}

void write_torch_file(to_torch::Archive archive, const std::string& input, const Location& file,
                      const ConvertOptions& options) {
  const auto check_free = [&] {
    if (!options.force) refuse_existing(file);
  };
  check_free();
  if (options.dry_run) return;
  const auto cache = make_decode_cache();
  for (NamedTensor& storage : archive.storages)
    storage.tensor = read_from(input, in_bands_if_far(storage.tensor, cache));
  const RepeatingProgress progress(options.transfer);
  with_file(file.text(), [&] {
    const auto output = check_writable(file).create(
        file, {.durable = options.durable, .whole_pages = true, .on_wait = progress.repeater()});
    to_torch::write_archive(std::move(archive), *output, progress.options());
    check_free();
    output->commit();
  });
}

Report write_state(Model model, const std::string& input, const Location& file,
                   const ConvertOptions& options) {
  const state::SavedState saved(std::move(model.checkpoint));
  Report report;
  report.format = model.format;
  report.unsafe_imports = std::move(model.unsafe_imports);
  report.left_alone = history_of(model).left_alone;
  to_torch::StateArchive pickled = to_torch::state_archive(saved, options.keep_classes);
  report.changed = std::move(pickled.changed);
  report_metadata(saved.checkpoint(), false, report);
  for (std::string& name : state::stray_tensors(saved))
    report.skipped.push_back({std::move(name), "the state's structure does not name this tensor"});
  report_imports(pickled, report);
  for (const auto& [name, bytes] : pickled.archive.storages) {
    report.tensors.push_back({name, name, saved.checkpoint().tensors.at(name).type()});
    report.bytes += bytes.bytes();
  }
  write_torch_file(std::move(pickled.archive), input, file, options);
  return report;
}

/// Each name, with the name whose memory it gets. Tensors share memory if they did before the
/// casts, and have the same dtype after them.
std::vector<std::pair<std::string, std::string>> names_with_ties(const Checkpoint& checkpoint,
                                                                 const TensorMap& before_casts,
                                                                 bool has_ties) {
  std::vector<std::pair<std::string, std::string>> names;
  std::map<std::pair<ViewIdentity, DType>, std::string_view> firsts;
  std::map<std::string_view, std::string_view> stored;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const Tensor* before = before_casts.find(name);
    const auto identity = before != nullptr ? tie_identity(*before) : std::nullopt;
    std::string_view& owner = stored[name] = name;
    if (identity) owner = firsts.emplace(std::pair(*identity, tensor.dtype()), name).first->second;
    names.emplace_back(name, owner);
  }
  for (const auto& [key, value] : checkpoint.metadata.value_or(Metadata())) {
    if (has_ties && is_tie(checkpoint.tensors, key, value))
      names.emplace_back(key, stored.at(value));
  }
  return names;
}

}  // namespace

void check_to_torch(const Location& to, const ConvertOptions& options) {
  const auto refuse_if = [](bool is_given, std::string_view option, std::string_view cause) {
    if (is_given) fail(ErrorCode::invalid_argument, "--to-torch cannot take {}: {}", option, cause);
  };
  refuse_if(!options.quantize.empty(), "--quantize", "quantized weights need a folder's config");
  refuse_if(options.max_shard_bytes.has_value(), "--max-shard-size", "the output is one file");
  refuse_if(options.checksum, "--checksum", "the output has zip's own CRCs");
  refuse_if(!options.metadata.empty(), "--metadata", "the output has no place for metadata");
  const std::string_view flattening = flattening_option(options);
  refuse_if(!flattening.empty() && (options.keep_classes || options.keep_structure),
            fmt::format("both {} and {}", flattening,
                        options.keep_classes ? "--keep-classes" : "--keep-structure"),
            "the first gives a flat dict of tensors");
  if (to.empty() || to.leaf().empty() || is_gguf_name(to) ||
      lower_case(to.extension()) == ".safetensors" || is_folder(to)) {
    throw Error(ErrorCode::invalid_argument,
                "--to-torch writes one file of torch's. Give it a name such as checkpoint.pt")
        .in_file(to.text());
  }
}

std::optional<Report> convert_state_to_torch(const Location& from, const Location& to,
                                             const ConvertOptions& options) {
  if (!flattening_option(options).empty()) return std::nullopt;
  const Location input = resolved(from);
  const bool is_one_file = !is_folder(input) && is_file(input) &&
                           input.leaf() != distributed_index_name && !is_index_name(input.leaf());
  return with_file(input.text(), [&]() -> std::optional<Report> {
    const SourcePtr source = is_one_file ? source_at(input, options.input.read_ahead) : nullptr;
    auto opened = source && !looks_like_json(*source)
                      ? open_as_state(source, input, to, options.input)
                      : std::nullopt;
    if (opened)
      return write_state(std::move(opened->model), input.without_secrets(), resolved(to), options);
    if (!options.keep_structure) return std::nullopt;
    fail(ErrorCode::invalid_argument,
         "--keep-structure needs one file that is a saved state or a pickle. Name such a file");
  });
}

Report save_as_torch(const Model& model, const TensorMap& before_casts, const Location& to,
                     const ConvertOptions& options) {
  const Location file = resolved(to);
  const Input& input = history_of(model).input;
  with_file(file.text(), [&] {
    refuse_breaking(model, file, file.parent(), false);
    for (const ModelFile& adapter : history_of(model).adapter_files) {
      if (is_same_place(adapter.name, file))
        fail(ErrorCode::invalid_argument, "it is the adapter. Choose another output");
    }
  });
  const bool has_ties = options.tied != Tied::drop;
  const auto names = names_with_ties(model.checkpoint, before_casts, has_ties);
  write_torch_file(
      with_file(input.name,
                [&] { return to_torch::flat_archive(model.checkpoint.tensors, names); }),
      input.name, file, options);

  // Only now has a cast counted what it lost.
  Report report = report_on(model);
  report_metadata(model.checkpoint, has_ties, report);
  if (state::is_saved_state(model.checkpoint)) {
    report.skipped.push_back(
        {std::string(state::structure_key), "the output is a flat dict of the state's tensors"});
  }
  if (const std::string_view option = flattening_option(options); !option.empty()) {
    report.changed.push_back(
        {std::string(option), "with this option, the output is a flat dict of tensors"});
  }
  if (input.has_config) {
    report.skipped.push_back(
        {"(other files)", "one file cannot hold the config or the tokenizer. Copy them beside it"});
  }
  for (const std::string& path : modules_of(model))
    report.left_alone.push_back({path, "one file cannot hold this module. Convert its folder too"});
  const auto needs_config = [](const QuantizedWeight& weight) { return !weight.blocks; };
  if (const auto weight = std::ranges::find_if(model.checkpoint.quantized, needs_config);
      weight != model.checkpoint.quantized.end()) {
    report.left_alone.push_back(
        {weight->name, "quantized weights stay codes and scales. For floats, add --dequantize"});
  }
  report.bytes = 0;
  for (const auto& [name, stored] : names)
    report.bytes += name == stored ? model.checkpoint.tensors.at(name).bytes() : 0;
  remove_repeats(report.left_alone);
  remove_repeats(report.changed);
  return report;
}

}  // namespace tensorkeep
