#include "stores/http/web.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/base/workers.hpp"
#include "stores/http/remote_source.hpp"

namespace tensorkeep::remote {
namespace {

constexpr auto usual_names = std::to_array<const char*>(
    {// Weights
     "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
     "pytorch_model.bin.index.json", "diffusion_pytorch_model.safetensors",
     "diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.bin",
     "adapter_model.safetensors", "adapter_model.bin", "pytorch_lora_weights.safetensors",
     "tensorkeep.pieces.json",
     // Configs
     "config.json", "generation_config.json", "quantize_config.json", "quant_config.json",
     "hf_quant_config.json", "adapter_config.json", "model_index.json", "scheduler_config.json",
     "modules.json", "router_config.json", "sentence_bert_config.json",
     "config_sentence_transformers.json",
     // Tokenizers and processors
     "added_tokens.json", "chat_template.jinja", "merges.txt", "preprocessor_config.json",
     "processor_config.json", "special_tokens_map.json", "spiece.model", "tokenizer.json",
     "tokenizer.model", "tokenizer_config.json", "vocab.json", "vocab.txt"});

std::shared_ptr<const Source> open_web(std::shared_ptr<const Service> service,
                                       const Location& url) {
  return std::make_shared<RemoteSource>(std::move(service), url.text(),
                                        percent_decoded(url.without_secrets()));
}

class WebFolder final : public Folder {
 public:
  WebFolder(std::shared_ptr<const Service> service, Location url)
      : service_(std::move(service)), url_(std::move(url)) {}

  std::string path_of(std::string_view name) const override {
    return percent_decoded(url_.without_secrets()) + std::string(name);
  }
  bool lists_everything() const override { return false; }

 private:
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    return open_web(service_, url_ / name);
  }

  Listing list_checked(std::string_view inner) const override {
    const std::string start = inner.empty() ? "" : std::string(inner) + "/";
    Listing listing(usual_names.size());
    for_each_index(listing.size(), worker_count(0, usual_names.size()), [&](std::size_t at) {
      if (const auto size = size_of(start + usual_names[at]))
        listing[at] = {usual_names[at], *size};
    });
    std::erase_if(listing, [](const FolderEntry& entry) { return entry.name.empty(); });
    // Throws if the server denies access, which says more than an empty folder does.
    if (listing.empty() && inner.empty()) open_if_there("config.json");
    return listing;
  }

  /// Reads no body, which might be the whole file.
  std::optional<std::uint64_t> size_of(const std::string& name) const {
    try {
      const Reply reply = service_->send((url_ / name).text(), {"HEAD"});
      return std::strtoull(reply.header("content-length").c_str(), nullptr, 10);
    } catch (const Error& error) {
      // A bucket that cannot be listed denies what it lacks.
      if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::io) throw;
      return std::nullopt;
    }
  }

  std::shared_ptr<const Service> service_;
  Location url_;
};

}  // namespace

std::shared_ptr<const Source> RemoteStore::open(const Location& file, bool read_ahead) const {
  refuse_folder(file);
  return folder(file.parent(), read_ahead)->open(file.leaf());
}

bool RemoteStore::is_current(const Source& file, const Location& /*location*/) const {
  const auto* object = dynamic_cast<const RemoteSource*>(&file);
  return object == nullptr || object->is_current();
}

void RemoteStore::refuse_folder(const Location& file) {
  if (file.names_folder())
    fail(ErrorCode::invalid_argument, "this is a folder. Name a file, or use `tensorkeep.open`");
}

std::shared_ptr<const Source> WebStore::open(const Location& file, bool /*read_ahead*/) const {
  refuse_folder(file);
  return open_web(service_for(file), file);
}

Location WebStore::resolve(const Location& location) const {
  return location.names_folder() ? location.as_folder() : location;
}

std::shared_ptr<const Folder> WebStore::folder(const Location& location,
                                               bool /*read_ahead*/) const {
  return std::make_shared<WebFolder>(service_for(location), location.as_folder());
}

std::shared_ptr<const Service> WebStore::service_for(const Location& /*location*/) const {
  return std::make_shared<Service>();
}

}  // namespace tensorkeep::remote
