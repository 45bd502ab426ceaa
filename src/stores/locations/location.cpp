#include "stores/locations/location.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/io/descriptor.hpp"
#include "core/io/file_source.hpp"
#include "stores/http/remote_source.hpp"
#include "stores/http/web.hpp"
#include "stores/hub/hub.hpp"
#include "stores/s3/s3.hpp"
#include "stores/s3/upload.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

/// With no query, and one slash at its end.
std::string as_folder(const fs::path& location) {
  const Url url(location.native());
  return url.origin() + std::string(url.path) + (url.path.ends_with('/') ? "" : "/");
}

/// Spares the usual files a request.
bool is_named_as_file(std::string_view url) {
  constexpr auto endings =
      std::to_array<std::string_view>({".safetensors", ".gguf", ".json", ".bin"});
  return std::ranges::any_of(endings, [&](auto ending) { return url.ends_with(ending); });
}

bool has_entries(const std::string& url) {
  try {
    return !folder_at(url)->list().empty();
  } catch (const Error& error) {
    // Who may read a file may not be allowed to list.
    if (error.code() != ErrorCode::io) throw;
    return false;
  }
}

bool is_hub_folder(const std::string& url) {
  const Listing around = folder_at(parent_of(url))->list();
  const FolderEntry* entry = find_entry(around, leaf_of(url));
  return entry != nullptr && entry->is_folder;
}

}  // namespace

fs::path resolved(const fs::path& location) {
  if (!is_url(location.native())) return location;
  check_path(location);
  return with_file(location.native(), [&]() -> fs::path {
    const Url parts(location.native());
    if (parts.is_http() && is_folder(location) && location.native().find('?') != std::string::npos)
      fail(ErrorCode::invalid_argument, "a folder's URL can have no query. Name one of its files");
    if (parts.is_http()) return is_folder(location) ? as_folder(location) : location.native();
    const bool is_hub = parts.scheme == "hf";
    std::string url = is_hub ? remote::pinned_hub_url(location.native()) : location.native();
    if (is_folder(url)) return as_folder(url);
    if (is_named_as_file(url)) return url;
    return (is_hub ? is_hub_folder(url) : has_entries(url)) ? as_folder(url) : url;
  });
}

bool is_folder(const fs::path& location) {
  std::error_code ignored;
  if (!is_url(location.native())) return fs::is_directory(location, ignored);
  const Url url(location.native());
  return url.path.empty() || url.path.ends_with('/');
}

bool is_file(const fs::path& location) {
  std::error_code ignored;
  if (!is_url(location.native())) return fs::is_regular_file(location, ignored);
  return !is_folder(location) &&
         folder_at(parent_of(location))->open_if_there(leaf_of(location)) != nullptr;
}

bool is_same_place(const fs::path& left, const fs::path& right) {
  const bool is_remote = is_url(left.native());
  if (is_remote != is_url(right.native())) return false;
  if (is_remote) return as_folder(left) == as_folder(right);
  std::error_code ignored;
  return fs::equivalent(left.empty() ? "." : left, right.empty() ? "." : right, ignored);
}

bool is_still_at(const Source& file, const fs::path& location) {
  // A commit never changes.
  if (is_url(location.native()) && Url(location.native()).scheme == "hf") return true;
  if (const auto* object = dynamic_cast<const remote::RemoteSource*>(&file))
    return object->is_current();
  return dynamic_cast<const FileSource&>(file).is_still_at(location);
}

fs::path parent_of(const fs::path& file) {
  if (!is_url(file.native())) return file.parent_path();
  const Url url(file.native());
  return url.origin() + std::string(url.path.substr(0, url.path.rfind('/'))) + "/";
}

std::string leaf_of(const fs::path& file) {
  if (!is_url(file.native())) return file.filename();
  const Url url(file.native());
  const std::string_view leaf = url.path.substr(url.path.rfind('/') + 1);
  return url.is_http() ? percent_decoded(leaf) : std::string(leaf);
}

std::shared_ptr<const Folder> folder_at(const fs::path& location, bool read_ahead) {
  if (!is_url(location.native())) return local_folder(location, read_ahead);
  check_path(location);
  const std::string url = as_folder(location);
  return with_file(url, [&] {
    if (url.starts_with("s3:")) return remote::s3_folder(url);
    return url.starts_with("hf:") ? remote::hub_folder(url) : remote::web_folder(url);
  });
}

std::shared_ptr<const Source> open_source(const fs::path& location, bool read_ahead) {
  if (!is_url(location.native())) return std::make_shared<FileSource>(location, read_ahead);
  check_path(location);
  return with_file(location.native(), [&] {
    const Url parts(location.native());
    const std::string url =
        parts.scheme == "hf" ? remote::pinned_hub_url(location.native()) : location.native();
    if (is_folder(url))
      fail(ErrorCode::invalid_argument, "it is a folder. Name a file, or use `tensorkeep.open`");
    return parts.is_http() ? remote::open_web(url) : folder_at(parent_of(url))->open(leaf_of(url));
  });
}

void check_writable(const fs::path& location) {
  check_path(location);
  if (!is_url(location.native()) || Url(location.native()).scheme == "s3") return;
  throw Error(ErrorCode::invalid_argument,
              "only s3:// can be written to. Save to a local path, and upload that")
      .in_file(location.native());
}

std::unique_ptr<Output> create_output(const fs::path& location, FileOutputOptions options) {
  if (!is_url(location.native())) return create_file_output(location, std::move(options));
  check_writable(location);
  return remote::s3_output(location.native(), !options.whole_pages);
}

std::unique_ptr<OutputFolder> create_output_folder(const fs::path& location,
                                                   FileOutputOptions options) {
  if (!is_url(location.native())) return local_output_folder(location, std::move(options));
  check_writable(location);
  return remote::s3_output_folder(as_folder(location));
}

}  // namespace tensorkeep
