#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/files.hpp"
#include "support/system.hpp"

namespace tensorkeep::test {
namespace {

std::ptrdiff_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

}  // namespace

const char* const python_command = "exec python3";

void set_variable(const char* name, const char* value) {
  value != nullptr ? ::setenv(name, value, 1) : ::unsetenv(name);
}

std::vector<std::string> variable_names() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    names.emplace_back(text.substr(0, text.find('=')));
  }
  return names;
}

bool make_cold(const std::filesystem::path& path) {
  if (!has_fast_paths) return false;
  const int fd = ::open(path.c_str(), O_RDONLY | direct_flag);
  if (fd < 0) return false;
  ::fsync(fd);
  ::posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  const std::size_t size = std::filesystem::file_size(path);
  std::vector<unsigned char> pages(size / ::getpagesize() + 1);
  void* mapping = ::mmap(nullptr, size, PROT_NONE, MAP_SHARED, fd, 0);
  const bool known = ::mincore(mapping, size, pages.data()) == 0;
  ::munmap(mapping, size);
  ::close(fd);
  return known && std::ranges::none_of(pages, [](unsigned state) { return (state & 1U) != 0; });
}

bool is_direct(int fd) { return (::fcntl(fd, F_GETFL) & direct_flag) != 0; }

bool is_mapped(std::byte* page) {
  unsigned char state = 0;
  return ::mincore(page, 1, &state) == 0;
}

std::ptrdiff_t open_file_count() { return entries_in("/proc/self/fd"); }

std::ptrdiff_t thread_count() { return entries_in("/proc/self/task"); }

std::pair<std::filesystem::path, std::function<std::string()>> make_pipe(
    const std::filesystem::path& wanted) {
  EXPECT_EQ(::mkfifo(wanted.c_str(), 0600), 0);
  return {wanted, [wanted] { return read_file(wanted); }};
}

}  // namespace tensorkeep::test
