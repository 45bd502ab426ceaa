#include "io/read_text.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tensorkeep {

std::string read_text(const Source& source) {
  constexpr std::uint64_t limit = 1'000'000'000;
  if (source.size() > limit) {
    throw make_error(ErrorCode::limit_exceeded, "it has {} bytes, and the limit is {}",
                     with_commas(source.size()), with_commas(limit))
        .in_file(source.name());
  }
  std::string text(source.size(), '\0');
  source.read_at(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace tensorkeep
