#include "app/convert_adapter.hpp"

#include "app/destination.hpp"
#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/read_adapter.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/lora_file.hpp"
#include "models/steps/adapter_to_gguf.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// A folder whose config is one file, whatever that is called.
class FolderOfConfig final : public Folder {
 public:
  explicit FolderOfConfig(std::shared_ptr<const Source> config) : config_(std::move(config)) {}

  std::string path_of(std::string_view /*name*/) const override { return config_->name(); }

 private:
  Listing list_checked(std::string_view inner) const override {
    return inner.empty() ? Listing{{config_name, config_->size()}} : Listing();
  }
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    if (name != config_name) fail(ErrorCode::not_found, "the base has no file {}", quote(name));
    return config_;
  }

  std::shared_ptr<const Source> config_;
};

[[noreturn]] void fail_without_base(const Model& adapter) {
  const std::string named = adapters::base_named_by(adapter);
  fail(ErrorCode::invalid_argument,
       "this is an adapter, and GGUF needs the config of the model that it was trained on. Name "
       "that model with --base{}",
       named.empty() ? "" : ". The adapter's config calls it " + quote(named));
}

Model adapter_for_base(const Model& adapter, const Location& named) {
  const Location base = resolved(named);
  if (is_folder(base)) return adapter_to_gguf(adapter, *folder_at(base));
  if (is_gguf_name(base)) {
    const Model model = open_model_at(base, {.format = "gguf", .skip_unsupported = true});
    Model result = adapter_for_gguf_base(adapter, model);
    // So that the output does not replace it.
    result.files.insert(result.files.end(), model.files.begin(), model.files.end());
    return result;
  }
  if (is_weights_name(base.leaf()) && is_file(base))
    return adapter_to_gguf(adapter, *folder_around(base));
  return adapter_to_gguf(adapter, FolderOfConfig(source_at(base)));
}

}  // namespace

Model translated_if_adapter(Model model, const Location& base) {
  const bool is_gguf = model.format == "gguf";
  const bool is_adapter =
      is_gguf ? adapters::has_gguf_factors(model.checkpoint.tensors) : adapters::is_adapter(model);
  with_file(history_of(model).input.name, [&] {
    if (!is_adapter && !base.empty()) {
      fail(ErrorCode::invalid_argument,
           "--base names the model that an adapter was trained on, and this input is not an "
           "adapter. Leave out --base");
    }
    if (is_adapter && !is_gguf && base.empty()) fail_without_base(model);
  });
  if (base.empty()) return model;
  if (!is_gguf) return with_file(base.text(), [&] { return adapter_for_base(model, base); });
  change_history(model).left_alone.push_back(
      {"base", "this option has no effect, as the adapter is GGUF already"});
  return model;
}

}  // namespace tensorkeep
