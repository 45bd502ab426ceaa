#include "stores/http/remote_source.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/base/workers.hpp"
#include "stores/http/object.hpp"

namespace tensorkeep::remote {
namespace {

constexpr std::uint64_t merge_gap = 32 * kib;
constexpr std::uint64_t small_read = 64 * kib;
constexpr std::uint64_t first_page = 4 * kib;
constexpr std::uint64_t largest_page = 4 * mib;
constexpr std::size_t kept_pages = 3;

std::uint64_t end_of(const ReadRequest& request) { return request.offset + request.out.size(); }

void take_from(std::uint64_t offset, std::span<const std::byte> bytes, ReadRequest& request) {
  if (request.offset < offset || request.offset >= offset + bytes.size()) return;
  const auto part = bytes.subspan(request.offset - offset);
  const std::size_t count = std::min(part.size(), request.out.size());
  std::copy_n(part.data(), count, request.out.data());
  request = {request.offset + count, request.out.subspan(count)};
}

std::vector<std::span<const ReadRequest>> near_groups(std::span<const ReadRequest> sorted) {
  std::vector<std::span<const ReadRequest>> groups;
  while (!sorted.empty()) {
    std::size_t count = 1;
    while (count < sorted.size() && sorted[count].offset >= end_of(sorted[count - 1]) &&
           sorted[count].offset - end_of(sorted[count - 1]) <= merge_gap)
      ++count;
    groups.push_back(sorted.first(count));
    sorted = sorted.subspan(count);
  }
  return groups;
}

}  // namespace

RemoteSource::RemoteSource(std::unique_ptr<const RemoteFile> file, std::string name)
    : name_(std::move(name)), file_(std::move(file)) {}

RemoteSource::RemoteSource(std::shared_ptr<const Service> service, std::string target,
                           std::string name)
    : name_(std::move(name)), file_(with_file(name_, [&] {
        return std::make_unique<Object>(std::move(service), std::move(target));
      })) {}

ReadHints RemoteSource::hints() const {
  return {.merge_gap = merge_gap, .scans_in_one_request = true};
}

unsigned RemoteSource::depth(Range /*range*/) const {
  return file_->copy() != nullptr ? 0 : file_->depth();
}

bool RemoteSource::is_current() const {
  return with_file(name_, [&] { return file_->is_current(); });
}

void RemoteSource::read_known(ReadRequest& request) const {
  take_from(0, std::as_bytes(std::span(file_->start())), request);
  const std::scoped_lock lock(mutex_);
  for (const Page& page : pages_)
    take_from(page.offset, std::as_bytes(std::span(page.bytes)), request);
}

void RemoteSource::read_ahead(const ReadRequest& request) const {
  std::uint64_t wanted = first_page;
  std::unique_lock lock(mutex_);
  for (const Page& page : pages_) {
    if (page.offset + page.bytes.size() == request.offset)
      wanted = std::min<std::uint64_t>(2 * page.bytes.size(), largest_page);
  }
  lock.unlock();
  wanted = std::min(std::max<std::uint64_t>(wanted, request.out.size()), size() - request.offset);
  Page page{request.offset, std::string(wanted, '\0')};
  const ReadRequest whole{page.offset, std::as_writable_bytes(std::span(page.bytes))};
  read_group({&whole, 1});
  std::ranges::copy(whole.out.first(request.out.size()), request.out.begin());
  lock.lock();
  pages_.push_back(std::move(page));
  if (pages_.size() > kept_pages) pages_.pop_front();
}

void RemoteSource::read_group(std::span<const ReadRequest> requests) const {
  std::uint64_t offset = requests.front().offset;
  ReadRequest next = requests.front();
  const auto place = [&](std::span<const std::byte> piece) {
    take_from(offset, piece, next);
    while (next.out.empty() && requests.size() > 1) {
      requests = requests.subspan(1);
      next = requests.front();
      take_from(offset, piece, next);
    }
    offset += piece.size();
  };
  file_->fetch({offset, end_of(requests.back()) - offset}, place);
}

void RemoteSource::read(std::span<const ReadRequest> requests) const {
  std::vector<ReadRequest> missing;
  for (ReadRequest request : requests) {
    check_range({request.offset, request.out.size()});
    read_known(request);
    if (request.out.empty()) continue;
    if (const SpillFile* copy = file_->copy()) {
      copy->read(request.offset, request.out);
    } else {
      missing.push_back(request);
    }
  }
  if (missing.empty()) return;
  with_file(name_, [&] {
    if (missing.size() == 1 && missing.front().out.size() <= small_read)
      return read_ahead(missing.front());
    std::ranges::sort(missing, {}, &ReadRequest::offset);
    const auto groups = near_groups(missing);
    // Callers that are many already get no more threads.
    const unsigned allowed = file_->depth() == 1 ? 1 : worker_count(0, file_->depth());
    const auto threads = static_cast<unsigned>(
        std::min<std::size_t>(groups.size(), allowed - std::min(in_flight_.load(), allowed - 1)));
    in_flight_ += threads;
    const std::shared_ptr<void> counted(nullptr, [&](void*) { in_flight_ -= threads; });
    for_each_index(groups.size(), threads, [&](std::size_t at) { read_group(groups[at]); });
  });
}

void RemoteSource::scan(Range range, const Visitor& visit) const {
  check_range(range);
  const std::uint64_t step = hints().request_bytes;
  if (file_->copy() != nullptr || range.size <= step) return Source::scan(range, visit);
  const Scratch scratch(step);
  std::size_t held = 0;
  const auto gather = [&](std::span<const std::byte> piece) {
    while (!piece.empty()) {
      const std::size_t count = std::min<std::uint64_t>(piece.size(), step - held);
      std::copy_n(piece.data(), count, scratch.data() + held);
      piece = piece.subspan(count);
      held = (held + count) % step;
      if (held == 0) visit(scratch.span());
    }
  };
  with_file(name_, [&] { file_->fetch(range, gather); });
  if (held > 0) visit(scratch.span().first(held));
}

}  // namespace tensorkeep::remote
