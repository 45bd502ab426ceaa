#include "tensorkeep/location.hpp"

#include <optional>
#include <utility>

#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {
namespace {

/// Whether it is one of Azure's signatures for a container, a directory or an account.
bool signs_many_files(std::string_view query) {
  if (query.empty()) return false;
  const std::string pairs = "&" + std::string(query.substr(1)) + "&";
  const auto has = [&](const char* text) { return pairs.find(text) != std::string::npos; };
  return has("&sig=") && (has("&sr=c&") || has("&sr=d&") || has("&srt="));
}

std::optional<std::string> path_in_file_url(std::string_view text) {
  const Url url(text);
  if (url.scheme != "file" || url.path.empty()) return std::nullopt;
  const auto starts_with_drive = [](std::string_view start) {
    return platform::has_windows_names && start.size() > 1 && start[1] == ':';
  };
  const std::string path = percent_decoded(url.path);
  if (starts_with_drive(url.authority)) return std::string(url.authority) + path;
  if (!url.authority.empty() && lower_case(url.authority) != "localhost") return std::nullopt;
  return starts_with_drive(path.substr(1)) ? path.substr(1) : path;
}

}  // namespace

Location::Location(std::string text) : text_(std::move(text)) {
  if (is_local()) {
    text_ = platform::with_slashes(std::move(text_));
  } else if (auto path = path_in_file_url(text_)) {
    text_ = platform::with_slashes(std::move(*path));
  }
}

Location::Location(const std::filesystem::path& path) : Location(platform::text_of(path)) {}

std::string Location::without_secrets() const { return tensorkeep::without_secrets(text_); }

bool Location::is_local() const { return !is_url(text_); }

std::string Location::scheme() const { return is_local() ? "file" : Url(text_).scheme; }

std::filesystem::path Location::path() const {
  if (is_local()) return platform::path_of(text_);
  throw Error(ErrorCode::invalid_argument,
              printable(scheme()) + ":// is a URL, and this call takes only a local path")
      .in_file(text_);
}

Location Location::join(std::string_view name) const {
  if (is_local()) {
    // On Windows, such a name would take the folder's place, and could lead to another machine.
    const bool has_root =
        platform::has_windows_names && (name.starts_with('\\') || name.find(':') == 1);
    return path() / platform::path_of((has_root ? "./" : "") + std::string(name));
  }
  const Url url(text_);
  Location inner = url.origin() + std::string(url.path) + (url.path.ends_with('/') ? "" : "/") +
                   (url.is_http() ? percent_encoded(name, "/") : std::string(name)) +
                   std::string(url.query);
  inner.has_folders_query_ = true;
  return inner;
}

Location Location::parent() const {
  if (is_local()) return path().parent_path();
  const Url url(text_);
  const bool keeps_query =
      has_folders_query_ || url.path.ends_with('/') || signs_many_files(url.query);
  return url.origin() + std::string(url.path.substr(0, url.path.rfind('/'))) + "/" +
         std::string(keeps_query ? url.query : "");
}

std::string Location::leaf() const {
  if (is_local()) return platform::text_of(path().filename());
  const Url url(text_);
  const std::string_view name = url.path.substr(url.path.rfind('/') + 1);
  return url.is_http() ? percent_decoded(name) : std::string(name);
}

std::string Location::extension() const {
  return platform::text_of(platform::path_of(leaf()).extension());
}

bool Location::names_folder() const { return !empty() && leaf().empty(); }

}  // namespace tensorkeep
