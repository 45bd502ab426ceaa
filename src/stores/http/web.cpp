#include "stores/http/web.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/url.hpp"
#include "core/base/workers.hpp"
#include "stores/http/remote_source.hpp"

namespace tensorkeep::remote {
namespace {

// Sorted.
constexpr auto usual_names = std::to_array<const char*>(
    {"added_tokens.json", "chat_template.jinja", "config.json", "generation_config.json",
     "merges.txt", "model.safetensors", "model.safetensors.index.json", "preprocessor_config.json",
     "pytorch_model.bin", "pytorch_model.bin.index.json", "special_tokens_map.json",
     "tensorkeep.pieces.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
     "vocab.json", "vocab.txt"});

class WebFolder final : public Folder {
 public:
  explicit WebFolder(std::string url) : url_(std::move(url)) {}

  std::string path_of(std::string_view name) const override {
    return percent_decoded(without_secrets(url_)) + std::string(name);
  }

 private:
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    return open_web(url_ + percent_encoded(name, "/"));
  }

  Listing list_checked(std::string_view inner) const override {
    Listing listing(inner.empty() ? usual_names.size() : 0);
    for_each_index(listing.size(), worker_count(0, usual_names.size()), [&](std::size_t at) {
      if (const auto size = size_of(usual_names[at])) listing[at] = {usual_names[at], *size};
    });
    std::erase_if(listing, [](const FolderEntry& entry) { return entry.name.empty(); });
    // Throws if the server denies access, which says more than an empty folder does.
    if (listing.empty() && inner.empty()) open_if_there("config.json");
    return listing;
  }

  /// Reads no body, which might be the whole file.
  std::optional<std::uint64_t> size_of(const char* name) const {
    try {
      const Reply reply = Service().send(url_ + name, {"HEAD"});
      return std::strtoull(reply.header("content-length").c_str(), nullptr, 10);
    } catch (const Error& error) {
      // A bucket that cannot be listed denies what it lacks.
      if (error.code() != ErrorCode::not_found && error.code() != ErrorCode::io) throw;
      return std::nullopt;
    }
  }

  std::string url_;
};

}  // namespace

std::shared_ptr<const Source> open_web(const std::string& url) {
  return std::make_shared<RemoteSource>(std::make_shared<Service>(), url,
                                        percent_decoded(without_secrets(url)));
}

std::shared_ptr<const Folder> web_folder(std::string url) {
  return std::make_shared<WebFolder>(std::move(url));
}

}  // namespace tensorkeep::remote
