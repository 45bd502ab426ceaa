#include "core/io/direct_reader.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"

namespace tensorkeep {
namespace {

// A smaller buffer is not on a huge page, and reads into it took over twice as long.
constexpr std::uint64_t request_bytes = 2 * mib;
constexpr std::uint64_t residency_samples = 4;
// All the samples of a tile.
constexpr std::uint64_t probe_window_bytes = 4 * mib;

Buffer map_for_probing(const platform::File& file, std::uint64_t offset, std::uint64_t size) {
  const std::span pages = file.map(offset, size, platform::Mapping::inaccessible);
  return pages.empty() ? Buffer{} : adopt_pages(pages);
}

bool tells_residency(const platform::File& file, std::uint64_t size) {
  // Far enough past the end that no cached folio reaches it.
  const Buffer beyond = map_for_probing(file, round_up(size, 2 * mib), page_size());
  // Linux calls every page resident if the caller may not write the file.
  return beyond.owner && !platform::is_resident(beyond.span.data());
}

platform::File open_direct(const platform::File& file) {
  platform::File direct = file.reopen_for_direct_reads();
  return direct.is_scarce() ? platform::File() : std::move(direct);
}

}  // namespace

DirectReader::DirectReader(const platform::File& file, std::uint64_t size)
    : file_(file), direct_(open_direct(file)), tells_residency_(tells_residency(file, size)) {
  if (tells_residency_ && !platform::is_address_space_limited())
    whole_ = map_for_probing(file, 0, size);
}

bool DirectReader::is_cold(Range range) const {
  if (range.size == 0) return false;
  const std::uint64_t step = range.size / residency_samples;
  std::uint64_t cached = 0;
  Buffer window = whole_;
  std::uint64_t window_start = 0;
  for (std::uint64_t sample = 0; sample < residency_samples; ++sample) {
    const std::uint64_t page = round_down(range.offset + sample * step + step / 2, page_size());
    if (tells_residency_ && page >= window_start + window.span.size()) {
      window_start = page;
      window = map_for_probing(file_, page, probe_window_bytes);
    }
    const bool is_cached = window.owner ? platform::is_resident(&window.span[page - window_start])
                                        : !file_.would_wait_for(page);
    if (is_cached) ++cached;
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
    const std::span part = scratch.span().first(round_up(lead + wanted, block));
    const std::int64_t got = direct_.read_some(range.offset + done - lead, {&part, 1});
    if (got < static_cast<std::int64_t>(lead + wanted)) {
      failed_ = true;
      break;
    }
    visit(scratch.span().subspan(lead, wanted));
    done += wanted;
  }
  return done;
}

}  // namespace tensorkeep
