#include "core/io/read_text.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {

std::string peek(const Source& source, std::uint64_t offset, std::uint64_t size) {
  if (offset >= source.size()) return {};
  std::string bytes(std::min(size, source.size() - offset), '\0');
  source.read_at(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string read_text(const Source& source) {
  constexpr std::uint64_t limit = 1'000'000'000;
  if (source.size() > limit) {
    throw make_error(ErrorCode::limit_exceeded, "it has {} bytes, and the limit is {}",
                     with_commas(source.size()), with_commas(limit))
        .in_file(source.name());
  }
  return peek(source, 0, source.size());
}

}  // namespace tensorkeep
