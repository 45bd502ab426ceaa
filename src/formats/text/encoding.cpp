#include "formats/text/encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep::text {
namespace {

class Utf16Source final : public Source {
 public:
  Utf16Source(std::shared_ptr<const Source> file, const char* encoding)
      : file_(std::move(file)), encoding_(encoding) {
    for (Start next{2, 0}; starts_.emplace_back(next).stored < file_->size();)
      next.decoded += decode(next.stored).size();
  }

  std::string name() const override { return file_->name(); }
  std::uint64_t size() const override { return starts_.back().decoded; }

  void read(std::span<const ReadRequest> requests) const override {
    for (auto [offset, out] : requests) {
      check_range({offset, out.size()});
      auto piece = std::ranges::upper_bound(starts_, offset, {}, &Start::decoded) - 1;
      for (; !out.empty(); ++piece) {
        std::uint64_t stored = piece->stored;
        const std::string text = decode(stored);
        if (text.size() != piece[1].decoded - piece->decoded)
          fail(ErrorCode::unavailable, "it changed after it was opened. Open it again");
        const std::string_view part =
            std::string_view(text).substr(offset - piece->decoded, out.size());
        std::memcpy(out.data(), part.data(), part.size());
        offset += part.size();
        out = out.subspan(part.size());
      }
    }
  }

 private:
  struct Start {
    std::uint64_t stored;
    std::uint64_t decoded;
  };

  /// The piece at `offset`, which is moved past it.
  std::string decode(std::uint64_t& offset) const {
    std::string stored = peek(*file_, offset, 64 * kib);
    std::string text(stored.size() / 2 * 3, '\0');
    char* from = stored.data();
    char* to = text.data();
    std::size_t left = stored.size();
    std::size_t room = text.size();
    iconv_t converter = iconv_open("UTF-8", encoding_);
    if (reinterpret_cast<std::intptr_t>(converter) == -1)
      throw Error::from_errno(errno, "convert UTF-16 with this system's iconv");
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    // A character that the piece cuts, or a bad one, starts the next piece.
    if (left == stored.size()) {
      fail(ErrorCode::corrupt, "its UTF-16 is cut off or damaged at offset {}. Save it again",
           with_commas(offset));
    }
    offset += stored.size() - left;
    text.resize(text.size() - room);
    return text;
  }

  std::shared_ptr<const Source> file_;
  const char* encoding_;
  /// Where each piece starts, and then where the last ends.
  std::vector<Start> starts_;
};

}  // namespace

bool is_utf16(std::string_view start) {
  return start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
}

std::shared_ptr<const Source> decoded(const std::shared_ptr<const Source>& file) {
  const std::string start = peek(*file, 0, 3);
  if (is_utf16(start))
    return std::make_shared<Utf16Source>(file, start[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE");
  const std::uint64_t mark = start.size() - without_byte_order_mark(start).size();
  return mark == 0 ? file : window(file, {mark, file->size() - mark}, file->name());
}

}  // namespace tensorkeep::text
