#include "core/io/folder.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/io/checked_calls.hpp"
#include "core/io/file_names.hpp"
#include "core/io/file_source.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

class LocalFolder final : public Folder {
 public:
  LocalFolder(fs::path path, bool read_ahead) : path_(std::move(path)), read_ahead_(read_ahead) {}

  std::string path_of(std::string_view name) const override {
    return name_of(path_ / platform::path_of(name));
  }
  std::string name() const override {
    const fs::path whole = platform::absolute_path(path_ / ".").value_or("");
    return name_of((whole / "").lexically_normal().parent_path().filename());
  }

 private:
  Listing list_checked(std::string_view inner) const override {
    const fs::path folder = !inner.empty()  ? path_inside(path_, inner)
                            : path_.empty() ? "."
                                            : path_;
    Listing listing;
    if (!platform::is_kind(folder, platform::FileKind::folder)) return listing;
    auto names = platform::names_in(folder);
    if (!names) throw Error::from_errno(errno, "list the folder").in_file(name_of(folder));
    for (std::string& name : *names) {
      if (!is_entry_name(name)) continue;
      // A broken link is listed, so that opening it says what is missing.
      const auto status =
          platform::status_of(folder / platform::path_of(name)).value_or(platform::FileStatus());
      const bool is_folder = status.kind == platform::FileKind::folder;
      listing.push_back({std::move(name), status.size, is_folder,
                         !is_folder && status.kind != platform::FileKind::regular});
    }
    return listing;
  }

  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    return std::make_shared<FileSource>(path_inside(path_, name), read_ahead_);
  }

  fs::path path_;
  bool read_ahead_;
};

}  // namespace

bool is_entry_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

void check_name_is_inside(std::string_view name) {
  if (name.empty() || name.find('\0') != std::string_view::npos || name.starts_with('/') ||
      is_url(name) || std::ranges::count(parts_of_name(name), "..") > 0) {
    fail(ErrorCode::unsafe_content,
         "it refers to {}, which is not a name inside its folder. Put that file in the folder, and "
         "refer to it by its name",
         quote(name));
  }
}

std::string normal_name(std::string_view name) {
  const std::string normal = lexically_normal(name);
  return normal == "." ? "" : normal;
}

bool is_named_as_file(std::string_view name) {
  constexpr auto endings =
      std::to_array<std::string_view>({".safetensors", ".gguf", ".json", ".bin"});
  return std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

const FolderEntry* find_entry(const Listing& listing, std::string_view name) {
  const auto found = std::ranges::lower_bound(listing, name, {}, &FolderEntry::name);
  return found != listing.end() && found->name == name ? &*found : nullptr;
}

std::vector<std::string> names_of(const Listing& listing) {
  std::vector<std::string> names;
  names.reserve(listing.size());
  for (const FolderEntry& entry : listing) names.push_back(entry.name);
  return names;
}

std::string file_name_of(const Source& source) {
  const std::string name = source.name();
  return name.substr(name.rfind('/') + 1);
}

std::shared_ptr<const Source> Folder::open(std::string_view name) const {
  check_name_is_inside(name);
  return open_checked(name);
}

Listing Folder::list(std::string_view inner) const {
  if (!inner.empty()) check_name_is_inside(inner);
  Listing listing = list_checked(inner);
  std::ranges::sort(listing, {}, &FolderEntry::name);
  return listing;
}

std::string Folder::name() const {
  std::string path = path_of("");
  while (path.ends_with('/')) path.pop_back();
  return path.substr(path.rfind('/') + 1);
}

std::shared_ptr<const Source> Folder::open_if_there(std::string_view name) const {
  check_name_is_inside(name);
  try {
    return open_checked(name);
  } catch (const Error& error) {
    const bool cannot_exist = platform::has_windows_names &&
                              error.code() == ErrorCode::unsafe_content &&
                              is_special_on_windows(name);
    if (error.code() != ErrorCode::not_found && !cannot_exist) throw;
    return nullptr;
  }
}

std::shared_ptr<const Folder> local_folder(fs::path path, bool read_ahead) {
  return std::make_shared<LocalFolder>(std::move(path), read_ahead);
}

}  // namespace tensorkeep
