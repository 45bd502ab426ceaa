#include "core/io/atomic_output.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/environment.hpp"
#include "core/base/memory.hpp"
#include "core/io/checked_calls.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {
namespace {

// Smaller files gain nothing from reserved space, early write-back or direct I/O.
constexpr std::uint64_t large_file = 8 * mib;
constexpr std::uint64_t large_write = mib;
constexpr std::uint64_t flush_interval = 256 * mib;
constexpr unsigned write_depth = 8;

}  // namespace

AtomicOutput::AtomicOutput(SaveTarget target, OutputOptions options)
    : options_(std::move(options)), file_(std::move(target)) {}

bool AtomicOutput::try_reserve(std::uint64_t size) const {
  const auto file = file_.descriptor();
  if (file->reserve(size)) return true;
  if (platform::is_out_of_space(errno) || errno == EFBIG) {
    throw Error::from_errno(errno, "make room for the file");
  }
  return false;
}

WriteHints AtomicOutput::prepare(std::uint64_t size) {
  const platform::MountKind mount = file_.descriptor()->mount_kind();
  tail_offset_ = size;
  if (mount == platform::MountKind::fuse) {
    // Bucket mounts can only append. Until its last byte comes, the file is invalid by its length.
    tail_.resize(std::min<std::uint64_t>(size, 1));
    tail_offset_ = size - tail_.size();
    return {.in_order = true, .can_seek = true};
  }

  const bool reserved = size >= large_file && try_reserve(size);
  // Without reserved space, direct writes extend the file one at a time.
  direct_ = reserved && options_.durable && options_.whole_pages &&
            mount == platform::MountKind::local && file_.stays_open() &&
            !switched_off("TENSORKEEP_DIRECT_IO") && file_.descriptor()->use_direct_io();
  if (file_.has_name()) head_.resize(std::min(size, page_size()));
  if (direct_) {
    tail_offset_ = round_down(size, page_size());
    tail_.resize(size - tail_offset_);
  }
  return {.aligned = direct_,
          .depth = direct_ || mount != platform::MountKind::local ? write_depth : 0};
}

void AtomicOutput::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  if (offset < head_.size()) {
    const std::size_t count = std::min<std::uint64_t>(head_.size() - offset, bytes.size());
    std::ranges::copy(bytes.first(count), &head_[offset]);
    offset += count;
    bytes = bytes.subspan(count);
  }
  if (offset + bytes.size() > tail_offset_) {
    const std::size_t body = std::max(offset, tail_offset_) - offset;
    std::ranges::copy(bytes.subspan(body), &tail_[offset + body - tail_offset_]);
    bytes = bytes.first(body);
  }
  write_body(offset, bytes);
}

void AtomicOutput::write_body(std::uint64_t offset, std::span<const std::byte> bytes) const {
  if (bytes.empty()) return;
  const auto opened = file_.descriptor();
  const platform::File& file = *opened;
  try {
    write_at(file, offset, bytes);
  } catch (const Error& error) {
    // Some file systems accept direct I/O and then refuse the writes.
    if (!direct_ || !platform::is_unsupported(error.system_error())) throw;
    file.use_plain_io();
    write_at(file, offset, bytes);
  }
  if (options_.durable && !direct_ && bytes.size() >= large_write) {
    // Starting the device now leaves little for the final flush, which cannot be interrupted.
    file.start_write_back(offset, bytes.size());
  }
  // A virtual disk may keep direct writes in its host's cache until it is asked to flush.
  if (direct_ && offset > 0 && offset % flush_interval == 0) flush_file(file);
}

void AtomicOutput::write_ends() const {
  const auto file = file_.descriptor();
  if (direct_) file->use_plain_io();
  write_at(*file, tail_offset_, tail_);
  if (head_.empty()) return;
  // The long flush happens while the file still looks invalid.
  if (options_.durable && tail_offset_ >= large_file) flush_file(*file);
  write_at(*file, 0, head_);
}

void AtomicOutput::prepare_commit() {
  write_ends();
  file_.seal(options_.durable);
}

void AtomicOutput::commit() {
  if (!file_.is_sealed()) prepare_commit();
  file_.publish(options_.durable);
}

}  // namespace tensorkeep
