#include "core/io/file_source.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/environment.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "core/io/system_calls.hpp"
#include "tensorkeep/location.hpp"

namespace tensorkeep {
namespace {

// Below this, the page cache's read-ahead beats a direct read.
constexpr std::uint64_t direct_from = 512 * kib;
constexpr unsigned read_depth = 16;

/// Walks a list of requests as one stream of bytes.
class RequestCursor {
 public:
  explicit RequestCursor(std::span<const ReadRequest> requests) : rest_(requests) { advance(0); }

  bool done() const { return rest_.empty(); }
  std::uint64_t offset() const { return rest_.front().offset + used_; }

  void advance(std::uint64_t bytes) {
    used_ += bytes;
    while (!rest_.empty() && used_ >= rest_.front().out.size()) {
      used_ -= rest_.front().out.size();
      rest_ = rest_.subspan(1);
    }
  }

  void fill(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto out = rest_.front().out.subspan(used_);
      const std::size_t count = std::min(out.size(), bytes.size());
      std::ranges::copy(bytes.first(count), out.begin());
      bytes = bytes.subspan(count);
      advance(count);
    }
  }

  /// Describes the next requests in `parts`, and returns how many.
  int describe(std::span<iovec> parts) const {
    const std::size_t count = std::min(parts.size(), rest_.size());
    for (std::size_t index = 0; index < count; ++index) {
      const auto out = rest_[index].out.subspan(index == 0 ? used_ : 0);
      parts[index] = {out.data(), out.size()};
    }
    return static_cast<int>(count);
  }

 private:
  std::span<const ReadRequest> rest_;
  std::uint64_t used_ = 0;
};

}  // namespace

FileSource::FileSource(const std::filesystem::path& path, bool read_ahead) : name_(path.native()) {
  check_path(path);
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  file_ = Descriptor::try_open(path, O_RDONLY | O_NONBLOCK);
  struct stat info{};
  if (!file_ || ::fstat(file_.get(), &info) != 0) {
    throw Error::from_errno(errno, "open").in_file(name_);
  }
  if (S_ISDIR(info.st_mode)) throw Error::from_errno(EISDIR, "open").in_file(name_);
  if (!S_ISREG(info.st_mode)) {
    throw Error(ErrorCode::unsupported,
                "this is a pipe or a device, and weights are read out of order. Save it to a "
                "file, or read it into memory, first")
        .in_file(name_);
  }
  size_ = static_cast<std::uint64_t>(info.st_size);
  local_ = file_.mount_kind() == MountKind::local;
  if (!local_) sys().set_flags(file_.get(), 0);  // a FUSE server would see O_NONBLOCK
  if (!read_ahead) ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_RANDOM);
}

FileSource::~FileSource() { delete direct_.load(); }

bool FileSource::is_still_at(const std::filesystem::path& path) const {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file_.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

const DirectReader* FileSource::direct_reader_for(Range range) const {
  if (!local_ || range.size < direct_from || switched_off("TENSORKEEP_DIRECT_IO")) return nullptr;
  const DirectReader* reader = direct_.load();
  if (reader == nullptr) {
    auto made = std::make_unique<DirectReader>(file_, size_);
    if (direct_.compare_exchange_strong(reader, made.get())) reader = made.release();
  }
  return reader->is_cold(range) ? reader : nullptr;
}

unsigned FileSource::depth(Range range) const {
  check_range(range);
  // A small tensor is read together with its neighbours, so they count too.
  range.size = std::min(std::max(range.size, direct_from), size_ - range.offset);
  return !local_ || direct_reader_for(range) != nullptr ? read_depth : 0;
}

void FileSource::read(std::span<const ReadRequest> requests) const {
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
  std::uint64_t done = 0;
  if (const DirectReader* direct = direct_reader_for(range)) {
    RequestCursor cursor(requests);
    done = direct->scan(range, [&](std::span<const std::byte> bytes) { cursor.fill(bytes); });
  }
  read_buffered(requests, done);
}

void FileSource::read_buffered(std::span<const ReadRequest> requests, std::uint64_t skip) const {
  RequestCursor cursor(requests);
  cursor.advance(skip);
  std::array<iovec, 256> parts;
  while (!cursor.done()) {
    const int count = cursor.describe(parts);
    const auto offset = static_cast<off_t>(cursor.offset());
    const ssize_t got =
        retry_interrupted([&] { return sys().preadv(file_.get(), parts.data(), count, offset); });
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
  const DirectReader* direct = direct_reader_for(range);
  const std::uint64_t done = direct != nullptr ? direct->scan(range, visit) : 0;
  Source::scan({range.offset + done, range.size - done}, visit);
}

std::optional<Buffer> FileSource::map(Range range, int protection, int flags) const {
  check_range(range);
  const std::uint64_t lead = range.offset % page_size();
  void* start = ::mmap(nullptr, lead + range.size, protection, flags, file_.get(),
                       static_cast<off_t>(range.offset - lead));
  if (start == MAP_FAILED) return std::nullopt;
  Buffer mapping = adopt_pages({static_cast<std::byte*>(start), lead + range.size});
  mapping.span = mapping.span.subspan(lead);
  return mapping;
}

std::optional<Buffer> FileSource::map_private(Range range) const {
  // Without MAP_NORESERVE, Linux refuses a writable mapping larger than memory.
  return map(range, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE);
}

std::shared_ptr<const Source> FileSource::map_shared() const {
  auto mapping = map({0, size_}, PROT_READ, MAP_SHARED);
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
