#include "tensorkeep/source.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

class MemorySource final : public Source {
 public:
  MemorySource(Bytes bytes, std::string name) : bytes_(std::move(bytes)), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return bytes_.span.size(); }

  void read(std::span<const ReadRequest> requests) const override {
    for (const ReadRequest& request : requests) {
      std::ranges::copy(part({request.offset, request.out.size()}), request.out.begin());
    }
  }

  std::optional<Bytes> view(Range range) const override { return Bytes{part(range), bytes_.owner}; }

 private:
  std::span<const std::byte> part(Range range) const {
    check_range(range);
    return bytes_.span.subspan(range.offset, range.size);
  }

  Bytes bytes_;
  std::string name_;
};

}  // namespace

void Source::scan(Range range, const Visitor& visit) const {
  check_range(range);
  if (range.size == 0) return;
  if (const auto bytes = view(range)) {
    visit(bytes->span);
    return;
  }
  const Scratch scratch(std::min(range.size, hints().request_bytes));
  for (std::uint64_t done = 0; done < range.size; done += scratch.span().size()) {
    const auto piece =
        scratch.span().first(std::min<std::uint64_t>(scratch.span().size(), range.size - done));
    read_at(range.offset + done, piece);
    visit(piece);
  }
}

void Source::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  const ReadRequest request{offset, out};
  read({&request, 1});
}

void Source::check_range(Range range) const {
  if (!fits(range.offset, range.size, size())) {
    throw make_error(ErrorCode::corrupt,
                     "{} bytes at offset {} lie past the end, at {}. The file is truncated or "
                     "damaged; get it again",
                     with_commas(range.size), with_commas(range.offset), with_commas(size()))
        .in_file(name());
  }
}

std::shared_ptr<const Source> memory_source(Bytes bytes, std::string name) {
  return std::make_shared<MemorySource>(std::move(bytes), std::move(name));
}

}  // namespace tensorkeep
