#include "core/io/page_read_ahead.hpp"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/background.hpp"
#include "core/base/memory.hpp"
#include "core/base/per_process.hpp"
#include "core/base/workers.hpp"
#include "tensorkeep/threads.hpp"

namespace tensorkeep {

struct PageReadAhead::File {
  File(std::uint64_t bytes, std::uint64_t block)
      : size(bytes), block_bytes(block), is_asked(divide_up(bytes, block)) {}

  void serve(Range range) const {
    if (source) return source->page_loader().load(range);
    const auto alive = mapping_owner.lock();
    if (!alive) return;
    // Backwards, so that a program that is walking forwards through it does the other half.
    for (std::uint64_t step = divide_up(range.size, fault_around_bytes); step-- > 0;) {
      if (!platform::populate({mapping + range.offset + step * fault_around_bytes, 1})) return;
    }
  }

  /// Linux maps this much around a fault.
  static constexpr std::uint64_t fault_around_bytes = 64 * kib;

  const std::uint64_t size;
  const std::uint64_t block_bytes;
  /// For each block, whether a thread has taken it. The background's lock guards it.
  std::vector<bool> is_asked;
  /// Null for a file that is cached.
  std::shared_ptr<const FileSource> source;
  std::byte* mapping = nullptr;
  std::weak_ptr<const void> mapping_owner;
};

namespace {

constexpr std::uint64_t page_task_bytes = 4 * mib;

class PageQueue final : public Background::Errand {
 public:
  struct Wish {
    std::shared_ptr<PageReadAhead::File> file;
    std::uint64_t next_block;
    std::uint64_t end_block;
    std::weak_ptr<const void> reason;
  };

  void add(Wish wish) {
    // The program needs a core of its own.
    const unsigned threads =
        wish.file->source ? worker_count(0, FileSource::read_depth) : num_threads() - 1;
    // No thread may start under `ulimit -v`, and the wish would then stay for good.
    if (threads == 0 || !Background::has_room_for_threads()) return;
    Background& background = Background::get();
    const auto lock = background.lock();
    background.add(*this);
    threads_ = wishes_.empty() ? threads : std::max(threads, threads_);
    wishes_.push_back(std::move(wish));
    background.wake();
  }

  bool has_task() const override { return running < threads_ && !wishes_.empty(); }
  bool has_work_left() const override { return !wishes_.empty(); }

  Background::Task take_task() override {
    Wish& wish = wishes_.front();
    std::shared_ptr file = wish.file;
    if (wish.reason.expired()) wish.next_block = wish.end_block;
    while (wish.next_block < wish.end_block && file->is_asked[wish.next_block]) ++wish.next_block;
    const std::uint64_t first = wish.next_block;
    const std::uint64_t end =
        std::min(wish.end_block, round_up(first + 1, page_task_bytes / file->block_bytes));
    for (; wish.next_block < end && !file->is_asked[wish.next_block]; ++wish.next_block)
      file->is_asked[wish.next_block] = true;
    const std::uint64_t start = first * file->block_bytes;
    const std::uint64_t stop = std::min(wish.next_block * file->block_bytes, file->size);
    if (wish.next_block == wish.end_block) wishes_.pop_front();
    // Even with nothing to read, the task takes the file away, to close it without the lock.
    return [file = std::move(file), start, stop] {
      try {
        if (start < stop) file->serve({start, stop - start});
      } catch (const std::bad_alloc&) {
        return;  // page faults read it
      }
    };
  }

 private:
  std::deque<Wish> wishes_;
  unsigned threads_ = 0;
};

}  // namespace

PageReadAhead::PageReadAhead(std::shared_ptr<const FileSource> file)
    : file_(std::make_shared<File>(file->size(), file->is_local() ? huge_page_bytes : 256 * kib)) {
  file_->source = std::move(file);
}

PageReadAhead::PageReadAhead(const Buffer& mapping)
    : file_(std::make_shared<File>(mapping.span.size(), huge_page_bytes)) {
  file_->mapping = mapping.span.data();
  file_->mapping_owner = mapping.owner;
}

void PageReadAhead::ask(Range range, Edges edges, std::weak_ptr<const void> reason) const {
  static constinit PerProcess<PageQueue> queue;
  const std::uint64_t block = file_->block_bytes;
  const bool is_outward = edges == Edges::outward;
  const std::uint64_t first = is_outward ? range.offset / block : divide_up(range.offset, block);
  const std::uint64_t end =
      is_outward ? divide_up(range.exclusive_end(), block) : range.exclusive_end() / block;
  // A wish keeps its file open.
  const bool is_costly = file_->source && file_->source->descriptor().is_scarce();
  if (range.size > 0 && first < end && !is_costly)
    queue.get().add({file_, first, end, std::move(reason)});
}

}  // namespace tensorkeep
