#include "core/io/direct_reader.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/io/system_calls.hpp"

namespace tensorkeep {
namespace {

// A smaller buffer is not on a huge page, and reads into it took over twice as long.
constexpr std::uint64_t request_bytes = 2 * mib;
constexpr std::uint64_t residency_samples = 4;

bool is_resident(std::byte* page) {
  unsigned char state = 1;
  return ::mincore(page, 1, &state) != 0 || (state & 1U) != 0;
}

Buffer map_for_probing(const Descriptor& file, std::uint64_t size) {
  // Far enough past the end that no cached folio reaches the last page.
  const std::uint64_t length = round_up(size, 2 * mib) + page_size();
  void* start = ::mmap(nullptr, length, PROT_NONE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return {};
  Buffer mapping = adopt_pages({static_cast<std::byte*>(start), length});
  // Linux calls every page resident if the caller may not write the file.
  return is_resident(mapping.span.last(page_size()).data()) ? Buffer{} : mapping;
}

Descriptor open_direct(const Descriptor& file) {
  Descriptor direct = Descriptor::try_open(file.proc_path(), O_RDONLY | O_DIRECT);
  return direct.is_scarce() ? Descriptor() : std::move(direct);
}

}  // namespace

DirectReader::DirectReader(const Descriptor& file, std::uint64_t size)
    : file_(file), direct_(open_direct(file)), probe_(map_for_probing(file, size)) {}

bool DirectReader::is_cached(std::uint64_t offset) const {
  if (probe_.owner) return is_resident(&probe_.span[round_down(offset, page_size())]);
  std::byte byte{};
  const iovec part{&byte, 1};
  return ::preadv2(file_.get(), &part, 1, static_cast<off_t>(offset), RWF_NOWAIT) >= 0 ||
         errno != EAGAIN;
}

bool DirectReader::is_cold(Range range) const {
  if (range.size == 0) return false;
  const std::uint64_t step = range.size / residency_samples;
  std::uint64_t cached = 0;
  for (std::uint64_t sample = 0; sample < residency_samples; ++sample) {
    if (is_cached(range.offset + sample * step + step / 2)) ++cached;
  }
  return cached * 2 < residency_samples;
}

std::uint64_t DirectReader::scan(Range range, const Source::Visitor& visit) const {
  if (!direct_ || failed_) return 0;
  // Tensors are not aligned to blocks in the file, so reads go through an aligned buffer.
  const std::uint64_t block = page_size();
  const Scratch scratch(request_bytes + block);
  std::uint64_t done = 0;
  while (done < range.size) {
    const std::uint64_t lead = (range.offset + done) % block;
    const std::uint64_t wanted = std::min(request_bytes, range.size - done);
    const iovec part{scratch.data(), round_up(lead + wanted, block)};
    const auto start = static_cast<off_t>(range.offset + done - lead);
    const ssize_t got =
        retry_interrupted([&] { return sys().preadv(direct_.get(), &part, 1, start); });
    if (got < static_cast<ssize_t>(lead + wanted)) {
      failed_ = true;
      break;
    }
    visit(scratch.span().subspan(lead, wanted));
    done += wanted;
  }
  return done;
}

}  // namespace tensorkeep
