#include "core/io/spill_file.hpp"

#include <fcntl.h>

#include <filesystem>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/random.hpp"
#include "core/io/system_calls.hpp"

namespace tensorkeep {

std::uint64_t SpillFile::reserve(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (!file_) {
    std::error_code ignored;
    const auto path = std::filesystem::temp_directory_path(ignored) /
                      fmt::format(".tensorkeep-{:016x}.tmp", random_bits());
    file_ = Descriptor::try_open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (!file_) throw Error::from_errno(errno, "create a temporary file in TMPDIR");
    sys().unlink(path.c_str());
  }
  return std::exchange(used_, used_ + size);
}

void SpillFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  with_file("a temporary file in TMPDIR", [&] { file_.write_at(offset, bytes); });
}

void SpillFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const iovec part{out.data(), out.size()};
    const ssize_t got = retry_interrupted(
        [&] { return sys().preadv(file_.get(), &part, 1, static_cast<off_t>(offset)); });
    if (got <= 0) throw Error::from_errno(got < 0 ? errno : EIO, "read a temporary file");
    offset += static_cast<std::uint64_t>(got);
    out = out.subspan(static_cast<std::size_t>(got));
  }
}

}  // namespace tensorkeep
