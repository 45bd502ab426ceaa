#include "models/gguf/translate.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/gguf/export_tensors.hpp"
#include "models/gguf/pooling.hpp"
#include "models/tokenizers/tokenizer.hpp"

namespace tensorkeep {
namespace {

constexpr std::string_view cannot_export =
    "the architecture {} cannot be written as GGUF. `tensorkeep families` lists those that can";

/// The header of one file, and the tensors that settings become.
GgufModel describe(const families::Architecture& architecture, const families::Family& family,
                   const families::Layout& layout, const Folder& folder, const char* type) {
  families::Settings* outer =
      architecture.wrapper() != nullptr ? &architecture.outer_settings() : nullptr;
  families::GgufExport settings = families::export_keys(family, layout, &folder, outer);
  GgufModel result{
      .checkpoint = {.tensors = std::move(settings.tensors), .skipped = std::move(settings.notes)}};
  result.header.set("general.architecture", gguf::Value::text(family.gguf));
  result.header.set("general.type", gguf::Value::text(type));
  for (const auto& [key, value] : settings.keys.items()) {
    result.header.set(key.starts_with("tokenizer.") ? key : fmt::format("{}.{}", family.gguf, key),
                      gguf_value_of(value));
  }
  for (const NamedTensor& made : result.checkpoint.tensors) result.input_names.push_back(made.name);
  return result;
}

/// Adds to an error of `work` how to do without the vision tower.
template <class Work>
void with_text_only_advice(const families::Architecture& architecture, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.system_error() != 0) throw;
    std::string options;
    for (const families::Apart& part : architecture.layout().parts_apart()) {
      if (part.is_input) options += fmt::format(" --exclude '*{}*'", part.start);
    }
    throw make_error(error.code(), "{}. To convert the text model alone, give{}", error.cause(),
                     options)
        .in_file(error.file());
  }
}

/// A model whose vision tower was left out gets none.
void add_projector(const families::Architecture& architecture, const ModelConfig& config,
                   const Folder& folder, TensorExporter& tensors, GgufModel& model) {
  const families::Family& family = *architecture.wrapper()->projector;
  families::Settings& settings = with_file(config.file(), [&]() -> families::Settings& {
    return architecture.outer_settings().inner("vision_config");
  });
  if (!tensors.has_inputs_apart()) {
    model.checkpoint.skipped.push_back(
        {"vision_config",
         "the model has no weights of a vision tower, so no projector is written"});
    return settings.ignore_all();
  }
  std::optional<families::Layout> layout;
  with_text_only_advice(architecture, [&] {
    with_file(config.file(), [&] {
      families::prepare(family, settings);
      settings.fill("text_hidden_size", architecture.layout().width);
      families::inherited(family, &families::Family::tensors)(layout.emplace(settings));
      model.projector =
          std::make_shared<GgufModel>(describe(architecture, family, *layout, folder, "mmproj"));
    });
  });
  for (families::Module& module : layout->modules()) module.outside();
  tensors.add_projector(*layout, *model.projector);
  families::ignore_harmless(family, settings);
  std::ranges::move(std::exchange(model.projector->checkpoint.skipped, {}),
                    std::back_inserter(model.checkpoint.skipped));
}

}  // namespace

GgufModel translate_to_gguf(const Checkpoint& model, const Folder& folder,
                            const std::map<std::string, Mxfp4Experts>& mxfp4) {
  const auto config = ModelConfig::in(&folder);
  if (!config)
    fail(ErrorCode::not_found,
         "GGUF needs the model's config.json and tokenizer. Put them in the folder of the weights");

  std::optional<families::Architecture> architecture;
  GgufModel result = with_file(config->file(), [&] {
    const families::Family& family = architecture.emplace(*config, cannot_export).family();
    if (family.gguf.empty())
      fail(ErrorCode::unsupported, cannot_export, quote(config->model_type()));
    return describe(*architecture, family, architecture->layout(), folder, "model");
  });
  std::vector<Skipped>& skipped = result.checkpoint.skipped;
  skipped.insert(skipped.begin(), model.skipped.begin(), model.skipped.end());

  export_pooling(folder, architecture->family().gguf, result);
  TensorExporter tensors(model.tensors, *architecture, mxfp4);
  const std::string pooling = fmt::format("{}.pooling_type", architecture->family().gguf);
  tensors.add(architecture->layout(), result.header.find(pooling) == nullptr, result);
  if (architecture->wrapper() != nullptr && architecture->wrapper()->projector != nullptr)
    add_projector(*architecture, *config, folder, tensors, result);
  tensors.check_rest(skipped);

  tokenizers::describe_tokenizer(folder, *config, architecture->layout().vocabulary, result.header,
                                 skipped);
  for (std::string& key : architecture->unknown_keys()) {
    skipped.push_back(
        {std::move(key), "this setting of the config is not known, and is not written to GGUF"});
  }
  return result;
}

}  // namespace tensorkeep
