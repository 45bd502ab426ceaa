#include "stores/s3/upload.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <map>
#include <optional>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "stores/s3/multipart.hpp"
#include "tensorkeep/bytes.hpp"

namespace tensorkeep::remote {
namespace {

// The least that S3 takes in any part but the last.
constexpr std::uint64_t least_part_bytes = 5 * mib;
constexpr std::uint64_t max_parts = 10'000;
/// For the parts that writers hold, one each. It keeps a conversion within 256 MB.
constexpr std::uint64_t writers_budget = 180 * mib;
/// For the parts that arrive in pieces.
constexpr std::uint64_t buffer_budget = 96 * mib;
constexpr unsigned least_writers = 2;

class Upload final : public Output {
 public:
  Upload(std::shared_ptr<const Bucket> bucket, std::string url, const OutputOptions& options)
      : bucket_(std::move(bucket)),
        url_(std::move(url)),
        in_order_(!options.whole_pages),
        is_new_(options.expects_new) {
    const std::string target = Bucket::target_of(url_);
    if (target.empty() || target.ends_with('/'))
      fail(ErrorCode::invalid_argument, "this is a folder. Name a file in it");
  }

  WriteHints prepare(std::uint64_t size) override {
    size_ = size;
    part_bytes_ = std::max(least_part_bytes, round_up(divide_up(size, max_parts), mib));
    const std::size_t count = std::max<std::uint64_t>(1, divide_up(size, part_bytes_));
    with_file(url_, [&] { requests_.emplace(bucket_, Bucket::target_of(url_), count); });
    return {.in_order = in_order_,
            .depth = in_order_ ? 0
                               : std::max(least_writers,
                                          static_cast<unsigned>(writers_budget / part_bytes_)),
            .write_bytes = part_bytes_};
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const std::uint64_t index = offset / part_bytes_;
      const std::uint64_t count =
          std::min<std::uint64_t>(bytes.size(), part_bytes_ - offset % part_bytes_);
      if (count == size_of_part(index)) {
        send(index, bytes.first(count));
      } else {
        add_piece(index, offset % part_bytes_, bytes.first(count));
      }
      offset += count;
      bytes = bytes.subspan(count);
    }
  }

  /// Each part was sent by the write that filled it, and an empty file has had no write.
  void prepare_commit() override {
    if (size_ == 0 && !std::exchange(is_prepared_, true)) send(0, {});
  }

  void commit() override {
    prepare_commit();
    with_file(url_, [&] { requests_->complete(is_new_); });
  }

 private:
  struct Part {
    Buffer memory;
    std::atomic<std::uint64_t> filled{0};
  };

  std::uint64_t size_of_part(std::uint64_t index) const {
    return std::min(part_bytes_, size_ - index * part_bytes_);
  }

  void send(std::uint64_t index, std::span<const std::byte> bytes) {
    with_file(url_, [&] { requests_->send_part(index, bytes); });
  }

  void add_piece(std::uint64_t index, std::uint64_t offset, std::span<const std::byte> bytes) {
    Part& part = part_at(index);
    const std::span<std::byte> memory = part.memory.span;
    std::ranges::copy(bytes, memory.subspan(offset).begin());
    if ((part.filled += bytes.size()) < memory.size()) return;
    ++sending_;
    send(index, memory);
    const std::scoped_lock lock(mutex_);
    parts_.erase(index);
    --sending_;
    sent_.notify_all();
  }

  Part& part_at(std::uint64_t index) {
    std::unique_lock lock(mutex_);
    // Only sending makes room, so nothing waits unless a part is being sent.
    const auto has_room = [&] {
      return parts_.contains(index) || sending_ == 0 ||
             (parts_.size() + 1) * part_bytes_ <= buffer_budget;
    };
    while (!sent_.wait_for(lock, std::chrono::milliseconds(interruption_milliseconds), has_room)) {
      lock.unlock();
      InterruptionScope::poll();
      lock.lock();
    }
    Part& part = parts_[index];
    if (!part.memory.owner) part.memory = allocate(size_of_part(index));
    return part;
  }

  std::shared_ptr<const Bucket> bucket_;
  std::string url_;
  bool in_order_;
  bool is_new_;
  bool is_prepared_ = false;
  std::uint64_t size_ = 0;
  std::uint64_t part_bytes_ = 0;
  std::optional<Multipart> requests_;

  std::mutex mutex_;
  std::condition_variable sent_;
  std::map<std::uint64_t, Part> parts_;
  std::atomic<unsigned> sending_{0};
};

}  // namespace

std::unique_ptr<Output> s3_output(std::shared_ptr<const Bucket> bucket, const std::string& url,
                                  const OutputOptions& options) {
  return std::make_unique<Upload>(std::move(bucket), url, options);
}

}  // namespace tensorkeep::remote
