#include "formats/containers/npy.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/base/arithmetic.hpp"
#include "formats/containers/cursor.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t max_header_bytes = mib;

void require(bool condition) {
  if (!condition) fail_damaged("its .npy header is damaged");
}

/// Reads the Python literal of a dict that the header is.
class HeaderText {
 public:
  explicit HeaderText(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  std::string_view string() {
    const bool single = accept("'");
    require(single || accept("\""));
    const std::size_t end = rest_.find(single ? '\'' : '"');
    require(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape shape() {
    require(accept("("));
    Shape sizes;
    while (!accept(")")) {
      const auto [end, fault] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      require(fault == std::errc());
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      accept("L");  // Python 2
      require(accept(",") || rest_.starts_with(')'));
    }
    return sizes;
  }

 private:
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  }

  std::string_view rest_;
};

}  // namespace

NpyHeader read_npy_header(const std::shared_ptr<const Source>& source) {
  Cursor cursor(source);
  if (!is_npy(cursor.take(6))) fail(ErrorCode::corrupt, "it does not start as a .npy file does");
  const unsigned version = cursor.read<std::uint16_t>() & 0xFFU;
  if (version < 1 || version > 3) {
    fail(ErrorCode::unsupported, "it has version {} of the .npy format, and 1 to 3 are known",
         version);
  }
  const std::uint64_t size =
      version == 1 ? cursor.read<std::uint16_t>() : cursor.read<std::uint32_t>();
  require(size <= max_header_bytes);
  HeaderText text(cursor.take(size));

  NpyHeader header{.data_offset = cursor.position()};
  std::set<std::string_view> seen;
  require(text.accept("{"));
  while (!text.accept("}")) {
    const std::string_view key = text.string();
    require(text.accept(":") && seen.insert(key).second);
    if (key == "descr") {
      if (text.accept("[")) return header;
      header.descr = text.string();
    } else if (key == "fortran_order") {
      header.fortran_order = text.accept("True");
      require(header.fortran_order || text.accept("False"));
    } else {
      require(key == "shape");
      header.shape = text.shape();
    }
    text.accept(",");
  }
  require(seen.size() == 3);
  return header;
}

}  // namespace tensorkeep
