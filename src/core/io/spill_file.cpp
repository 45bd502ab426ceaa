#include "core/io/spill_file.hpp"

#include <cerrno>
#include <filesystem>
#include <utility>

#include "core/base/fail.hpp"
#include "core/io/checked_calls.hpp"
#include "core/platform/random.hpp"

namespace tensorkeep {

std::uint64_t SpillFile::reserve(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (!file_) {
    std::error_code ignored;
    const auto path = std::filesystem::temp_directory_path(ignored) /
                      fmt::format(".tensorkeep-{:016x}.tmp", platform::random_bits());
    file_ = platform::File::create_scratch(path);
    if (!file_) throw Error::from_errno(errno, "create a temporary file in TMPDIR");
  }
  return std::exchange(used_, used_ + size);
}

void SpillFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  with_file("a temporary file in TMPDIR", [&] { write_at(file_, offset, bytes); });
}

void SpillFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const std::int64_t got = file_.read_some(offset, {&out, 1});
    if (got <= 0) throw Error::from_errno(got < 0 ? errno : EIO, "read a temporary file");
    offset += static_cast<std::uint64_t>(got);
    out = out.subspan(static_cast<std::size_t>(got));
  }
}

}  // namespace tensorkeep
