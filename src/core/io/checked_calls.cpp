#include "core/io/checked_calls.hpp"

#include <algorithm>
#include <cerrno>
#include <string>

#include "tensorkeep/error.hpp"

namespace tensorkeep {

void write_at(const platform::File& file, std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::int64_t written = file.write_some(offset, bytes);
    if (written <= 0) throw Error::from_errno(written < 0 ? errno : EIO, "write");
    offset += static_cast<std::uint64_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void flush_file(const platform::File& file) {
  if (!file.flush() && !platform::is_unsupported(errno))
    throw Error::from_errno(errno, "flush to the device");
}

void close_written(platform::File& file) {
  if (!file.close()) throw Error::from_errno(errno, "finish writing");
}

void flush_directory(const std::filesystem::path& directory) {
  const auto opened = platform::File::open_folder(directory);
  if (opened) {
    flush_file(opened);
  } else if (errno != EACCES) {  // a drop box can be written but not opened
    throw Error::from_errno(errno, "flush its folder");
  }
}

std::string name_of(const std::filesystem::path& path) {
  return platform::with_slashes(platform::text_of(path));
}

void check_path(const std::filesystem::path& path) {
  if (std::ranges::count(path.native(), 0) > 0) {
    throw Error(ErrorCode::invalid_argument, "a path cannot hold a NUL").in_file(name_of(path));
  }
}

}  // namespace tensorkeep
