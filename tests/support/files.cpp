#include "support/files.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "core/platform/random.hpp"

namespace tensorkeep::test {

namespace fs = std::filesystem;

TempFolder::TempFolder() : path_(fs::temp_directory_path()) {
  path_ = *this / ("tensorkeep-test-" + std::to_string(platform::random_bits()));
  fs::create_directory(path_);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::write(std::string_view name, std::string_view bytes) const {
  fs::path file = *this / name;
  fs::create_directories(file.parent_path());
  std::ofstream out(file, std::ios::binary);
  out.exceptions(std::ios::failbit | std::ios::badbit);
  out << bytes << std::flush;
  return file;
}

std::vector<std::string> TempFolder::names() const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path_))
    names.push_back(entry.path().filename().string());
  std::ranges::sort(names);
  return names;
}

std::string read_file(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

}  // namespace tensorkeep::test
