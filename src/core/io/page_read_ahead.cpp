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

namespace tensorkeep {

struct PageReadAhead::File {
  explicit File(std::shared_ptr<const FileSource> opened)
      : source(std::move(opened)),
        block_bytes(source->is_local() ? huge_page_bytes : 256 * kib),
        is_asked(divide_up(source->size(), block_bytes)) {}

  const std::shared_ptr<const FileSource> source;
  const std::uint64_t block_bytes;
  /// For each block, whether a thread has taken it. The background's lock guards it.
  std::vector<bool> is_asked;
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
    const unsigned threads = worker_count(0, FileSource::read_depth);
    Background& background = Background::get();
    const auto lock = background.lock();
    if (!is_known_) background.add(*this);
    is_known_ = true;
    threads_ = threads;
    wishes_.push_back(std::move(wish));
    background.wake();
  }

  bool has_task() const override { return running < threads_ && !wishes_.empty(); }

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
    const std::uint64_t stop = std::min(wish.next_block * file->block_bytes, file->source->size());
    if (wish.next_block == wish.end_block) wishes_.pop_front();
    // Even with nothing to read, the task takes the file away, to close it without the lock.
    return [file = std::move(file), start, stop] {
      try {
        if (start < stop) file->source->page_loader().load({start, stop - start});
      } catch (const std::bad_alloc&) {
        return;  // page faults read it
      }
    };
  }

 private:
  std::deque<Wish> wishes_;
  unsigned threads_ = 0;
  bool is_known_ = false;
};

}  // namespace

PageReadAhead::PageReadAhead(std::shared_ptr<const FileSource> file)
    : file_(std::make_shared<File>(std::move(file))) {}

void PageReadAhead::ask(Range range, Edges edges, std::weak_ptr<const void> reason) const {
  static constinit PerProcess<PageQueue> queue;
  const std::uint64_t block = file_->block_bytes;
  const bool is_outward = edges == Edges::outward;
  const std::uint64_t first = is_outward ? range.offset / block : divide_up(range.offset, block);
  const std::uint64_t end =
      is_outward ? divide_up(range.exclusive_end(), block) : range.exclusive_end() / block;
  // A wish keeps its file open.
  if (range.size > 0 && first < end && !file_->source->descriptor().is_scarce())
    queue.get().add({file_, first, end, std::move(reason)});
}

}  // namespace tensorkeep
