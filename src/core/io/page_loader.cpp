#include "core/io/page_loader.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"

namespace tensorkeep {

PageLoader::PageLoader(const platform::File& file, std::uint64_t size, bool is_local)
    : file_(file), is_local_(is_local) {
  if (platform::is_address_space_limited()) return;
  const std::span pages = file.map(0, size, platform::Mapping::shared);
  if (pages.empty()) return;
  mapping_ = adopt_pages(pages);
  // A fault then reads one huge page, or else one small one, and nothing around it.
  advise_huge_pages(pages);
  platform::expect_random_access(pages);
}

bool PageLoader::touch(std::uint64_t offset) const {
  if (!mapping_.owner) return false;
  const std::uint64_t faults = platform::major_faults();
  const bool is_there =
      platform::populate(mapping_.span.subspan(round_down(offset, page_size()), 1));
  // So that the pages do not count towards this process's memory.
  const std::span around = mapping_.span.subspan(round_down(offset, huge_page_bytes));
  platform::let_go_of(around.first(std::min<std::uint64_t>(huge_page_bytes, around.size())));
  return is_there && platform::major_faults() == faults;
}

void PageLoader::load_huge_pages(Range range) const {
  for (std::uint64_t start = round_up(range.offset, huge_page_bytes);
       start + huge_page_bytes <= range.exclusive_end(); start += huge_page_bytes)
    touch(start);
}

void PageLoader::load(Range range) const {
  if (is_local_) load_huge_pages(range);
  const std::uint64_t end = range.exclusive_end();
  bool is_cached = !skips_probes_;
  // Others who read the file move forwards, so the last page of a stretch is the last to come.
  for (std::uint64_t at = range.offset; is_cached && at < end; at += huge_page_bytes)
    is_cached = touch(std::min(at + huge_page_bytes, end) - 1);
  if (is_cached) return;
  skips_probes_ = !is_local_;
  read_and_discard(range);
}

void PageLoader::read_and_discard(Range range) const {
  // One long request into one small buffer, which stays in the core's cache.
  std::vector<std::byte> buffer(32 * kib);
  std::array<std::span<std::byte>, platform::most_read_parts> parts;
  for (std::uint64_t at = range.offset; at < range.exclusive_end();) {
    std::size_t count = 0;
    for (std::uint64_t left = range.exclusive_end() - at; left > 0 && count < parts.size();
         left -= parts[count++].size())
      parts[count] = std::span(buffer).first(std::min<std::uint64_t>(left, buffer.size()));
    const std::int64_t got = file_.read_some(at, std::span(parts).first(count));
    if (got <= 0) return;
    at += static_cast<std::uint64_t>(got);
  }
}

}  // namespace tensorkeep
