#include "formats/text/encoding.hpp"

#include <algorithm>
#include <cstring>
#include <locale>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep::text {
namespace {

// Its successor for `char8_t` is deprecated too, and is not in every library.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
const auto& converter() {
  return std::use_facet<std::codecvt<char16_t, char, std::mbstate_t>>(std::locale::classic());
}
#pragma GCC diagnostic pop

class Utf16Source final : public Source {
 public:
  Utf16Source(std::shared_ptr<const Source> file, bool is_big_endian)
      : file_(std::move(file)), is_big_endian_(is_big_endian) {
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
    const std::string stored = peek(*file_, offset, 64 * kib);
    std::u16string units(stored.size() / 2, u'\0');
    std::memcpy(units.data(), stored.data(), 2 * units.size());
    if (is_big_endian_) {
      for (char16_t& unit : units) unit = __builtin_bswap16(unit);
    }
    std::string text(3 * units.size(), '\0');
    std::mbstate_t state{};
    const char16_t* from = units.data();
    char* to = text.data();
    converter().out(state, from, from + units.size(), from, to, to + text.size(), to);
    // A character that the piece cuts, or a bad one, starts the next piece.
    if (from == units.data()) {
      fail(ErrorCode::corrupt, "its UTF-16 is cut off or damaged at offset {}. Save it again",
           with_commas(offset));
    }
    offset += 2 * (from - units.data());
    text.resize(to - text.data());
    return text;
  }

  std::shared_ptr<const Source> file_;
  bool is_big_endian_;
  /// Where each piece starts, and then where the last ends.
  std::vector<Start> starts_;
};

}  // namespace

bool is_utf16(std::string_view start) {
  return start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
}

std::shared_ptr<const Source> decoded(const std::shared_ptr<const Source>& file) {
  const std::string start = peek(*file, 0, 3);
  if (is_utf16(start)) return std::make_shared<Utf16Source>(file, start[0] == '\xFE');
  const std::uint64_t mark = start.size() - without_byte_order_mark(start).size();
  return mark == 0 ? file : window(file, {mark, file->size() - mark}, file->name());
}

}  // namespace tensorkeep::text
