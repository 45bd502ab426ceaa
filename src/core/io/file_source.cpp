#include "core/io/file_source.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/base/arithmetic.hpp"
#include "core/base/made_once.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "core/io/checked_calls.hpp"
#include "core/io/read_manner.hpp"
#include "core/io/request_cursor.hpp"
#include "tensorkeep/location.hpp"

namespace tensorkeep {
namespace {

// Below this, the page cache's read-ahead beats a direct read.
constexpr std::uint64_t direct_from = 512 * kib;

}  // namespace

FileSource::FileSource(const std::filesystem::path& path, bool read_ahead)
    : name_(name_of(path)), reads_ahead_(read_ahead) {
  check_path(path);
  file_ = platform::File::open_to_read(path);
  const auto status = file_ ? file_.status() : std::nullopt;
  if (!status) throw Error::from_errno(errno, "open").in_file(name_);
  if (status->kind == platform::FileKind::folder)
    throw Error::from_errno(EISDIR, "open").in_file(name_);
  if (status->kind != platform::FileKind::regular) {
    throw Error(ErrorCode::unsupported,
                "this is a pipe or a device, and weights are read out of order. Save it to a "
                "file, or read it into memory, first")
        .in_file(name_);
  }
  size_ = status->size;
  local_ = file_.mount_kind() == platform::MountKind::local;
  if (!local_) file_.use_plain_io();  // a FUSE server would see that reads may not wait
  if (!read_ahead) file_.turn_off_read_ahead();
}

FileSource::~FileSource() {
  delete direct_.load();
  delete page_loader_.load();
}

bool FileSource::is_still_at(const std::filesystem::path& path) const {
  const auto opened = file_.status();
  const auto named = platform::status_of(path);
  return opened && named && opened->id == named->id;
}

bool FileSource::shares_pages() const {
  return local_ || map({0, 1}, platform::Mapping::shared).has_value();
}

const DirectReader& FileSource::direct_reader() const {
  return made_once(direct_, [&] { return std::make_unique<DirectReader>(file_, size_); });
}

bool FileSource::is_cold(Range range) const {
  return local_ && range.size >= direct_from && direct_reader().is_cold(range);
}

const PageLoader& FileSource::page_loader() const {
  return made_once(page_loader_,
                   [&] { return std::make_unique<PageLoader>(file_, size_, local_); });
}

const DirectReader* FileSource::direct_reader_for(Range range) const {
  return is_cold(range) && !ReadManner::current().is_shared ? &direct_reader() : nullptr;
}

void FileSource::load_if_shared(Range span, std::uint64_t wanted) const {
  // Rows of a tensor that is split among this many ranks still count as dense.
  constexpr std::uint64_t sparsest = 16;
  if (!local_ || span.size < direct_from || !fits(span.offset, span.size, size_)) return;
  const ReadManner manner = ReadManner::current();
  const bool is_dense = reads_ahead_ && manner.is_dense;
  if (!manner.is_shared || wanted < (is_dense ? span.size / sparsest : span.size)) return;
  const auto round_start = is_dense ? round_down : round_up;
  const auto round_end = is_dense ? round_up : round_down;
  const std::uint64_t end = std::min(round_end(span.exclusive_end(), huge_page_bytes), size_);
  for (Range page{round_start(span.offset, huge_page_bytes), huge_page_bytes};
       page.exclusive_end() <= end; page.offset += page.size) {
    if (direct_reader().is_cold(page, 1)) page_loader().load_huge_pages(page);
  }
}

unsigned FileSource::depth(Range range) const {
  check_range(range);
  // A small tensor is read together with its neighbours, so they count too.
  range.size = std::min(std::max(range.size, direct_from), size_ - range.offset);
  return !local_ || is_cold(range) ? read_depth : 0;
}

void FileSource::read(std::span<const ReadRequest> requests) const {
  if (requests.empty()) return;
  std::uint64_t wanted = 0;
  for (const ReadRequest& request : requests) wanted += request.out.size();
  const std::uint64_t start = requests.front().offset;
  load_if_shared({start, requests.back().offset + requests.back().out.size() - start}, wanted);
  while (!requests.empty()) {
    Range range{requests.front().offset, 0};
    std::size_t count = 0;
    for (; count < requests.size() && requests[count].offset == range.exclusive_end(); ++count) {
      range.size += requests[count].out.size();
    }
    read_adjacent(requests.first(count), range);
    requests = requests.subspan(count);
  }
}

void FileSource::read_adjacent(std::span<const ReadRequest> requests, Range range) const {
  check_range(range);
  const DirectReader* direct = direct_reader_for(range);
  read_buffered(requests, direct != nullptr ? direct->read(requests, range) : 0);
}

void FileSource::read_buffered(std::span<const ReadRequest> requests, std::uint64_t skip) const {
  RequestCursor cursor(requests);
  cursor.advance(skip);
  std::array<std::span<std::byte>, platform::most_read_parts> parts;
  while (!cursor.done()) {
    const std::int64_t got = file_.read_some(cursor.offset(), cursor.describe(parts));
    if (got < 0) throw Error::from_errno(errno, "read").in_file(name_);
    if (got == 0) {
      throw make_error(ErrorCode::corrupt,
                       "the file was truncated after it was opened: byte {} of {} is gone. Open "
                       "it again once whatever is writing it has finished",
                       with_commas(cursor.offset()), with_commas(size_))
          .in_file(name_);
    }
    cursor.advance(static_cast<std::uint64_t>(got));
  }
}

void FileSource::scan(Range range, const Visitor& visit) const {
  check_range(range);
  load_if_shared(range, range.size);
  const DirectReader* direct = direct_reader_for(range);
  const std::uint64_t done = direct != nullptr ? direct->scan(range, visit) : 0;
  Source::scan({range.offset + done, range.size - done}, visit);
}

std::optional<Buffer> FileSource::map(Range range, platform::Mapping kind) const {
  check_range(range);
  const std::uint64_t lead = range.offset % page_size();
  const std::span pages = file_.map(range.offset - lead, lead + range.size, kind);
  if (pages.empty()) return std::nullopt;
  Buffer mapping = adopt_pages(pages);
  mapping.span = mapping.span.subspan(lead);
  return mapping;
}

std::optional<Buffer> FileSource::map_private(Range range) const {
  return map(range, platform::Mapping::copy_on_write);
}

std::shared_ptr<const Source> FileSource::map_shared() const {
  auto mapping = map({0, size_}, platform::Mapping::shared);
  return mapping ? memory_source(Bytes::of(std::move(*mapping)), name_) : nullptr;
}

std::shared_ptr<const Source> open_file(const std::filesystem::path& path) {
  return std::make_shared<FileSource>(Location(path).path());
}

std::shared_ptr<const Source> map_file(const std::filesystem::path& path) {
  auto file = std::make_shared<FileSource>(Location(path).path());
  auto mapped = file->map_shared();
  return mapped ? mapped : file;
}

}  // namespace tensorkeep
