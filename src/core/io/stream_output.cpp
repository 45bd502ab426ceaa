#include "core/io/stream_output.hpp"

#include <fcntl.h>
#include <poll.h>

#include <utility>

#include "core/io/system_calls.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {

StreamOutput::StreamOutput(const SaveTarget& target, OutputOptions options)
    : options_(std::move(options)) {
  const bool is_fifo = target.existing && S_ISFIFO(target.existing->st_mode);
  // Non-blocking throughout, so that a reader that never comes cannot hold off Ctrl-C.
  while (true) {
    file_ = Descriptor::try_open(target.path, O_WRONLY | O_NONBLOCK | O_NOCTTY);
    if (file_) return;
    if (errno != ENXIO || !is_fifo) throw Error::from_errno(errno, "open for writing");
    wait();
  }
}

void StreamOutput::wait() const {
  constexpr int milliseconds = 20;
  pollfd watched{file_.get(), POLLOUT, 0};  // before the open, this only sleeps
  ::poll(&watched, 1, milliseconds);
  if (options_.on_wait) options_.on_wait();
}

void StreamOutput::write(std::uint64_t /*offset*/, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = sys().write(file_.get(), bytes.data(), bytes.size());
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
  if (options_.durable) file_.flush();
  file_.close();
}

void StreamOutput::commit() {
  if (file_) prepare_commit();
}

}  // namespace tensorkeep
