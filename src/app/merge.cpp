#include "models/steps/merge.hpp"

#include "app/conversion.hpp"
#include "app/destination.hpp"
#include "app/merge_files.hpp"
#include "app/model_folder.hpp"
#include "app/open_adapters.hpp"
#include "core/base/fail.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {
namespace {

std::vector<Model> open_merge_inputs(const std::vector<std::filesystem::path>& from,
                                     ConvertOptions options) {
  options.input.adapters.clear();
  options.input.verify = std::max(options.input.verify, Verify::if_present);
  std::vector<Model> models;
  models.reserve(from.size());
  // As floats, so that the options and the comparison of configs see no quantization.
  for (const auto& input : from)
    models.push_back(open_to_select(input, options.input, Wants::floats));

  // Transformers' layout is for the inputs that are GGUF. If none is, it is refused as `convert`
  // refuses it.
  const std::string layout = options.layout;
  const bool is_only_for_gguf =
      layout == "transformers" && std::ranges::count(models, "gguf", &Model::format) > 0;
  for (Model& model : models) {
    options.layout = is_only_for_gguf && model.format != "gguf" ? "" : layout;
    model = selection_of(std::move(model), options, Wants::floats);
  }
  // A sum shares its bytes with no other, so ties must be found before.
  if (options.tied == Tied::drop) models.front() = drop_tied(models.front());
  return models;
}

/// A save protects only the first model's files. This refuses the same for another's.
void protect_input(const Model& other, const Location& to, Model& merged) {
  if (is_gguf_name(to)) {
    merged.files.insert(merged.files.end(), other.files.begin(), other.files.end());
    return;
  }
  const Input& input = history_of(other).input;
  const Location output = resolved(to);
  with_file(output.text(), [&] {
    refuse_breaking(other, output, output, false);
    const bool is_part =
        input.is_variant || (!input.is_folder && shard_stem(input.location.leaf()));
    if (!is_part || !is_same_place(input.folder, output)) return;
    fail(ErrorCode::invalid_argument,
         "it holds an input that is one variant or one shard of a model, which the output would "
         "replace. Choose another folder");
  });
}

}  // namespace

Report merge(const std::vector<std::filesystem::path>& from, const std::filesystem::path& to,
             const MergeOptions& merging, const ConvertOptions& options) {
  merge_weights(merging, from.size());
  if (!options.base.empty()) {
    fail(ErrorCode::invalid_argument,
         "a merge takes no base. To write merged adapters as GGUF, convert the result");
  }
  if (options.keep_structure || options.to_torch) {
    fail(ErrorCode::invalid_argument,
         "--keep-structure and --to-torch are options of `convert`. Convert the merged model");
  }
  ConvertOptions checked = options;
  // A GGUF input needs the layout to be merged with others, whatever the output is.
  if (checked.layout == "transformers") checked.layout.clear();
  check_conversion(to, checked);

  const std::vector<Model> models = open_merge_inputs(from, options);
  Model model = merge_models(models, merging);
  for (const Model& other : std::span(models).subspan(1)) {
    protect_input(other, to, model);
    report_differing_files(models.front(), other, model);
  }
  const OpenOptions adapting{.verify = Verify::if_present, .adapters = options.input.adapters};
  return save_converted(with_adapters(std::move(model), adapting), to, options);
}

}  // namespace tensorkeep
