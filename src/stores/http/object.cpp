#include "stores/http/object.hpp"

#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::remote {
namespace {

// Enough for most headers, and little beside a tensor.
constexpr std::uint64_t start_bytes = 64 * kib;
// Less than this between two faults does not count as progress.
constexpr std::uint64_t progress_bytes = 64 * kib;
// The largest file that the Hub serves itself, and not from its CDN.
constexpr std::uint64_t most_bytes_from_resolver = 10 * mib;

[[noreturn]] void fail_range() {
  fail(ErrorCode::unavailable,
       "the server sent other bytes than were asked for (a wrong Content-Range). Check it and any "
       "proxy, or download the file");
}

std::string range_header(Range range) {
  return fmt::format("Range: bytes={}-{}", range.offset, range.exclusive_end() - 1);
}

/// A server may send less than `asked`, but from its start.
struct ContentRange {
  ContentRange(const Reply& reply, Range asked) {
    const std::string text = lower_case(reply.header("content-range"));
    const std::size_t dash = text.find('-');
    const std::size_t slash = text.find('/');
    if (reply.status != 206 || !text.starts_with("bytes ") || dash > slash ||
        slash == std::string::npos)
      fail_range();
    const auto first = parse_count(text.substr(6, dash - 6));
    const auto last = parse_count(text.substr(dash + 1, slash - dash - 1));
    const auto whole = parse_count(text.substr(slash + 1));
    if (first != asked.offset || !last || !whole || *last < asked.offset ||
        *last >= std::min(asked.exclusive_end(), *whole))
      fail_range();
    size = *last - asked.offset + 1;
    total = *whole;
    const std::string length = reply.header("content-length");
    if (!length.empty() && parse_count(length) != size) fail_range();
  }

  std::uint64_t size;
  std::uint64_t total;
};

std::string version_of(const Reply& reply) {
  const std::string tag = reply.header("etag");
  return tag.empty() ? reply.header("last-modified") : tag.substr(tag.starts_with("W/") ? 2 : 0);
}

}  // namespace

struct Object::Changed : Error {
  Changed()
      : Error(ErrorCode::unavailable, "it changed on the server while it was read. Open it again") {
  }
};

Object::Object(std::shared_ptr<const Service> service, std::string target)
    : service_(std::move(service)),
      target_(std::move(target)),
      is_lost_(service_->must_locate(target_)) {
  with_retries([&] { open(); });
}

std::optional<Reply> Object::locate(std::string* whole) const {
  const auto receive = [&](const Reply& reply, std::span<const std::byte> piece) {
    if (whole == nullptr || reply.status != 200) throw TooLarge();
    *whole += as_text(piece);
    const std::uint64_t promised = parse_count(reply.header("content-length")).value_or(0);
    if (std::max<std::uint64_t>(promised, whole->size()) > most_bytes_from_resolver)
      throw TooLarge();
  };
  try {
    Reply reply = service_->locate(target_, {.receive = receive}, found_at_);
    is_lost_ = false;
    return reply.is_success() ? std::optional(std::move(reply)) : std::nullopt;
  } catch (const TooLarge&) {
    is_lost_ = false;  // it serves the file itself, as mirrors do
    return std::nullopt;
  }
}

Reply Object::send_to_address(const Request& request) const {
  auto lock = lock_interruptibly(address_mutex_);
  if (is_lost_) locate(nullptr);
  const std::string tried = found_at_;
  lock.unlock();
  std::string found_at = tried;
  try {
    Reply reply = service_->send_once(target_, request, &found_at);
    lock = lock_interruptibly(address_mutex_);
    if (found_at_ == tried) found_at_ = std::move(found_at);
    return reply;
  } catch (const AddressRefused&) {
    lock = lock_interruptibly(address_mutex_);
    is_lost_ |= found_at_ == tried;
    throw;
  }
}

void Object::open() {
  if (std::string whole; is_lost_) {
    if (const auto reply = locate(&whole)) {
      start_ = std::move(whole);
      size_ = start_.size();
      version_ = version_of(*reply);
      return;
    }
  }
  constexpr Range asked{0, start_bytes};
  std::optional<std::uint64_t> promised;
  std::uint64_t received = 0;
  start_.clear();
  copy_.reset();
  const auto receive = [&](const Reply& reply, std::span<const std::byte> piece) {
    if (piece.empty() && reply.status != 200) {
      const ContentRange sent(reply, asked);
      promised = sent.size;
      size_ = sent.total;
    } else if (piece.empty() && !reply.header("content-range").empty()) {
      promised = size_ = ContentRange({206, reply.headers}, asked).total;
      if (size_ > start_bytes) fail_range();
    }
    received += piece.size();
    if (received > promised.value_or(received)) fail_range();
    if (received <= start_bytes) {
      start_ += as_text(piece);
      return;
    }
    if (!copy_) {
      copy_ = std::make_unique<SpillFile>();
      copy_->write(copy_->reserve(start_.size()), std::as_bytes(std::span(start_)));
    }
    copy_->write(copy_->reserve(piece.size()), piece);
  };
  const Reply reply = send_to_address({.headers = {range_header(asked)}, .receive = receive});
  if (received < promised.value_or(0)) throw Transient("the connection broke");
  // 416 says that not even its first byte exists.
  if (!promised) size_ = received;
  version_ = version_of(reply);
}

void Object::check_version(const Reply& reply, std::optional<std::uint64_t> size) const {
  if (version_of(reply) != version_ || size.value_or(size_) != size_) throw Changed();
}

void Object::fetch_once(Range& rest, const Take& take) const {
  std::uint64_t promised = 0;
  const Range asked = rest;
  const auto receive = [&](const Reply& reply, std::span<const std::byte> piece) {
    if (piece.empty() && rest == asked) {
      check_version(reply, std::nullopt);
      // A cache may answer so while it lacks the file.
      if (reply.status == 200) throw Transient("the server stopped sending ranges");
      const ContentRange sent(reply, asked);
      check_version(reply, sent.total);
      promised = sent.size;
    }
    if (piece.size() > promised) fail_range();
    take(piece);
    promised -= piece.size();
    rest = {rest.offset + piece.size(), rest.size - piece.size()};
  };
  const Reply reply = send_to_address({.headers = {range_header(asked)}, .receive = receive});
  if (reply.status == 416) throw Changed();
  if (promised > 0) throw Transient("the connection broke");
}

const SpillFile& Object::download() const {
  const std::scoped_lock lock(download_mutex_);
  if (download_) return *download_;
  download_ = with_retries([&] {
    auto file = std::make_unique<SpillFile>();
    const auto receive = [&](const Reply& reply, std::span<const std::byte> piece) {
      if (reply.status != 200) fail_range();
      const std::uint64_t offset = file->reserve(piece.size());
      const auto known = std::string_view(start_).substr(
          std::min<std::uint64_t>(offset, start_.size()), piece.size());
      if (!fits(offset, piece.size(), size_) || !as_text(piece).starts_with(known)) throw Changed();
      file->write(offset, piece);
    };
    service_->send_once(target_, {.receive = receive});
    if (file->reserve(0) != size_) throw Changed();
    return file;
  });
  return *download_;
}

void Object::fetch(Range range, const Take& take) const {
  if (fits(range.offset, range.size, start_.size()))
    return take(std::as_bytes(std::span(start_)).subspan(range.offset, range.size));
  if (version_.empty() && !service_->is_immutable() &&
      setting("TENSORKEEP_ASSUME_UNCHANGED", 0) == 0) {
    const SpillFile& whole = download();
    const Scratch scratch(256 * kib);
    for (std::uint64_t done = 0; done < range.size; done += scratch.span().size()) {
      const auto piece =
          scratch.span().first(std::min<std::uint64_t>(scratch.span().size(), range.size - done));
      whole.read(range.offset + done, piece);
      take(piece);
    }
    return;
  }
  for (Retries retries; range.size > 0;) {
    const std::uint64_t before = range.offset;
    try {
      fetch_once(range, take);
    } catch (const Transient& fault) {
      if (range.offset - before >= progress_bytes) retries.reset();
      if (range.size > 0) retries.wait_after(fault);
    }
  }
}

bool Object::is_current() const {
  // A file that came whole cannot be asked about without coming again.
  if (copy_) return true;
  const Object now(service_, target_);
  return now.version_ == version_ && now.size_ == size_ && now.start_ == start_;
}

}  // namespace tensorkeep::remote
