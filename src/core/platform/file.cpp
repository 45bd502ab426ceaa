// What every system does alike, through its table of calls.
#include "core/platform/file.hpp"

#include <algorithm>
#include <array>

#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {

File File::open(const std::filesystem::path& path, int flags, std::uint32_t permissions) {
  const auto mode = static_cast<mode_t>(permissions);
  return File(retry_interrupted([&] { return sys().open(path.c_str(), flags | O_CLOEXEC, mode); }));
}

File::~File() {
  if (handle_ >= 0) sys().close(handle_);
}

File File::open_to_read(const std::filesystem::path& path) {
  return open(path, O_RDONLY | O_NONBLOCK);
}

File File::open_to_write(const std::filesystem::path& path) {
  return open(path, O_WRONLY | O_NOFOLLOW);
}

File File::open_stream(const std::filesystem::path& path) {
  return open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY);
}

File File::open_folder(const std::filesystem::path& path) {
  return open(path, O_RDONLY | O_DIRECTORY);
}

File File::create(const std::filesystem::path& path, std::uint32_t permissions) {
  return open(path, O_WRONLY | O_CREAT | O_EXCL, permissions);
}

MountKind File::mount_kind() const { return sys().mount_kind(handle_); }

std::int64_t File::read_some(std::uint64_t offset,
                             std::span<const std::span<std::byte>> parts) const {
  std::array<iovec, most_read_parts> vectors;
  const std::size_t count = std::min(parts.size(), vectors.size());
  for (std::size_t index = 0; index < count; ++index)
    vectors[index] = {parts[index].data(), parts[index].size()};
  return retry_interrupted([&] {
    return sys().preadv(handle_, vectors.data(), static_cast<int>(count),
                        static_cast<off_t>(offset));
  });
}

std::int64_t File::write_some(std::uint64_t offset, std::span<const std::byte> bytes) const {
  return retry_interrupted([&] {
    return sys().pwrite(handle_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
  });
}

std::int64_t File::write_now(std::span<const std::byte> bytes) const {
  return sys().write(handle_, bytes.data(), bytes.size());
}

bool File::reserve(std::uint64_t size) const {
  const auto length = static_cast<off_t>(size);
  return retry_interrupted([&] { return sys().fallocate(handle_, length); }) == 0;
}

bool File::flush() const {
  return retry_interrupted([&] { return sys().fsync(handle_); }) == 0;
}

bool File::close() { return sys().close(std::exchange(handle_, -1)) == 0 || errno == EINTR; }

}  // namespace tensorkeep::platform
