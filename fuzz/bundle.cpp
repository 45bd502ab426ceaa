#include "bundle.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace tensorkeep::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view start_mark = "@open ";
constexpr std::string_view file_mark = "\n@file ";
constexpr std::size_t max_files = 100;

std::string_view take_until(std::string_view& rest, std::string_view mark) {
  const std::string_view taken = rest.substr(0, rest.find(mark));
  rest.remove_prefix(std::min(rest.size(), taken.size() + mark.size()));
  return taken;
}

bool stays_inside(std::string_view name) {
  return name.size() < 250 && !name.starts_with('/') && name.find("..") == std::string_view::npos &&
         name.find('\0') == std::string_view::npos;
}

struct ScratchFolder {
  ScratchFolder() {
    std::string name = fs::temp_directory_path() / "tensorkeep-fuzz-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) std::abort();
    path = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

}  // namespace

std::optional<Bundle> Bundle::parse(std::string_view input) {
  if (!input.starts_with(start_mark)) return std::nullopt;
  input.remove_prefix(start_mark.size());
  Bundle bundle{take_until(input, file_mark)};
  while (!input.empty() && bundle.files.size() < max_files) {
    std::string_view file = take_until(input, file_mark);
    const std::string_view name = take_until(file, "\n");
    bundle.files.push_back({name, file});
  }
  return bundle;
}

std::string_view Bundle::bytes_of(std::string_view name) const {
  const auto found = std::ranges::find(files, name, &File::name);
  return found != files.end() ? found->bytes : "";
}

fs::path Bundle::unpack() const {
  const fs::path root = scratch_folder() / "model";
  fs::remove_all(root);
  fs::create_directory(root);
  for (const auto& [name, bytes] : files) {
    if (!stays_inside(name)) continue;
    std::error_code ignored;
    if (name.find('/') != std::string_view::npos)
      fs::create_directories((root / name).parent_path(), ignored);
    std::ofstream(root / name, std::ios::binary) << bytes;
  }
  return stays_inside(what) ? root / what : root;
}

const fs::path& scratch_folder() {
  static const ScratchFolder folder;
  return folder.path;
}

std::shared_ptr<const Source> source_of(std::string_view bytes) {
  const auto copy = std::make_shared<const std::vector<char>>(bytes.begin(), bytes.end());
  return memory_source({std::as_bytes(std::span(*copy)), copy}, "input");
}

}  // namespace tensorkeep::fuzz
