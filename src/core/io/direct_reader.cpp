#include "core/io/direct_reader.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/io/read_manner.hpp"
#include "core/io/request_cursor.hpp"
#include "core/platform/process.hpp"

namespace tensorkeep {
namespace {

// A smaller buffer is not on a huge page, and reads into it took over twice as long.
constexpr std::uint64_t request_bytes = 2 * mib;
constexpr std::uint64_t in_place_from = 64 * kib;
static_assert(2 * request_bytes / in_place_from < platform::most_read_parts);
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

/// Whole blocks of the file.
struct Segment {
  Range range;
  /// Where the caller wants them, or null if they are read into scratch memory.
  std::byte* memory = nullptr;
  /// How far past `memory` the device can put them. Moving them back is quicker than a copy.
  std::uint64_t shift = 0;
};

std::vector<Segment> plan_segments(std::span<const ReadRequest> requests, Range range,
                                   platform::DirectAlignment alignment) {
  const bool may_shift = ReadManner::current().owns_memory;
  std::vector<Segment> segments;
  std::uint64_t planned = round_down(range.offset, alignment.block);
  const auto add_up_to = [&](std::uint64_t end, std::byte* memory, std::uint64_t shift) {
    if (end > planned) segments.push_back({{planned, end - planned}, memory, shift});
    planned = end;
  };
  for (const auto& [offset, out] : requests) {
    if (out.size() < in_place_from + 2 * alignment.block + alignment.address) continue;
    const std::uint64_t start = round_up(offset, alignment.block);
    std::byte* memory = &out[start - offset];
    const auto address = reinterpret_cast<std::uintptr_t>(memory);
    const std::uint64_t shift = round_up(address, alignment.address) - address;
    if (shift > 0 && !may_shift) continue;
    add_up_to(start, nullptr, 0);
    add_up_to(round_down(offset + out.size() - shift, alignment.block), memory, shift);
  }
  add_up_to(round_up(range.exclusive_end(), alignment.block), nullptr, 0);
  return segments;
}

}  // namespace

DirectReader::DirectReader(const platform::File& file, std::uint64_t size)
    : file_(file),
      direct_(open_direct(file)),
      alignment_(file.direct_alignment()),
      tells_residency_(tells_residency(file, size)) {
  if (tells_residency_ && !platform::is_address_space_limited())
    whole_ = map_for_probing(file, 0, size);
}

bool DirectReader::is_cold(Range range, std::uint64_t samples) const {
  if (range.size == 0) return false;
  const std::uint64_t step = range.size / samples;
  std::uint64_t cached = 0;
  Buffer window = whole_;
  std::uint64_t window_start = 0;
  for (std::uint64_t sample = 0; sample < samples; ++sample) {
    const std::uint64_t page = round_down(range.offset + sample * step + step / 2, page_size());
    if (tells_residency_ && page >= window_start + window.span.size()) {
      window_start = page;
      window = map_for_probing(file_, page, probe_window_bytes);
    }
    const bool is_cached = window.owner ? platform::is_resident(&window.span[page - window_start])
                                        : !file_.would_wait_for(page);
    if (is_cached) ++cached;
  }
  return cached * 2 < samples;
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

bool DirectReader::try_read_in_place(std::span<const ReadRequest> requests, Range range) const {
  if (!direct_ || failed_ || failed_in_place_) return false;
  const std::vector<Segment> segments = plan_segments(requests, range, alignment_);
  std::uint64_t bounced = 0;
  for (const Segment& each : segments) bounced += each.memory == nullptr ? each.range.size : 0;
  if (bounced > range.size / 2) return false;

  const Scratch scratch(bounced);
  std::span<std::byte> unused = scratch.span();
  std::vector<std::span<std::byte>> parts;
  parts.reserve(segments.size());
  for (const auto& [blocks, memory, shift] : segments) {
    parts.emplace_back(memory != nullptr ? memory + shift : unused.data(), blocks.size);
    if (memory == nullptr) unused = unused.subspan(blocks.size);
  }
  const std::uint64_t start = segments.front().range.offset;
  const std::uint64_t forks = platform::fork_events();
  if (direct_.read_some(start, parts) < static_cast<std::int64_t>(range.exclusive_end() - start)) {
    failed_in_place_ = true;
    return false;
  }
  // Before Linux 6.5, a fork could leave the pages that the device was filling to the child.
  if (platform::fork_events() != forks) return false;

  RequestCursor cursor(requests);
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const auto& [blocks, memory, shift] = segments[index];
    const std::uint64_t lead = cursor.offset() - blocks.offset;
    const std::uint64_t count =
        std::min(blocks.exclusive_end(), range.exclusive_end()) - cursor.offset();
    if (memory != nullptr) {
      if (shift > 0) std::memmove(memory, memory + shift, count);
      cursor.advance(count);
    } else {
      cursor.fill(parts[index].subspan(lead, count));
    }
  }
  return true;
}

std::uint64_t DirectReader::read(std::span<const ReadRequest> requests, Range range) const {
  RequestCursor cursor(requests);
  std::uint64_t done = 0;
  while (done < range.size) {
    const Range step{range.offset + done, std::min(request_bytes, range.size - done)};
    const std::vector<ReadRequest> taken = cursor.take(step.size);
    RequestCursor within(taken);
    const std::uint64_t got =
        try_read_in_place(taken, step)
            ? step.size
            : scan(step, [&](std::span<const std::byte> bytes) { within.fill(bytes); });
    done += got;
    if (got < step.size) break;
  }
  return done;
}

}  // namespace tensorkeep
