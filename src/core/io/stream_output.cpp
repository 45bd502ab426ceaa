#include "core/io/stream_output.hpp"

#include <cerrno>
#include <utility>

#include "core/io/checked_calls.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {

StreamOutput::StreamOutput(const SaveTarget& target, OutputOptions options)
    : options_(std::move(options)) {
  const bool is_fifo = target.existing && target.existing->kind == platform::FileKind::pipe;
  // Non-blocking throughout, so that a reader that never comes cannot hold off Ctrl-C.
  while (true) {
    file_ = platform::File::open_stream(target.path);
    if (file_) return;
    if (errno != ENXIO || !is_fifo) throw Error::from_errno(errno, "open for writing");
    wait();
  }
}

void StreamOutput::wait() const {
  constexpr int milliseconds = 20;
  file_.wait_for_room(milliseconds);
  if (options_.on_wait) options_.on_wait();
}

void StreamOutput::write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::int64_t written = file_.write_now(bytes);
    if (written > 0) {
      bytes = bytes.subspan(static_cast<std::size_t>(written));
    } else if (written < 0 && (errno == EAGAIN || errno == EINTR)) {
      wait();
    } else {
      throw Error::from_errno(written < 0 ? errno : EIO, "write");
    }
  }
}

void StreamOutput::prepare_commit() {
  if (options_.durable) flush_file(file_);
  close_written(file_);
}

void StreamOutput::commit() {
  if (file_) prepare_commit();
}

}  // namespace tensorkeep
