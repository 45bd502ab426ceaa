#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/source.hpp"

namespace tensorkeep::text {

inline constexpr auto npos = std::string_view::npos;

/// Where a line starts.
struct Place {
  std::uint64_t offset = 0;
  std::uint64_t line = 1;
};

struct Line {
  /// Without its end.
  std::string_view text;
  Place place;
};

struct Dialect {
  /// A space stands for any run of spaces and tabs.
  char separator = ' ';
  char decimal = '.';
  /// Only then is "1,234" a thousand and more beside a decimal point.
  bool is_decimal_given = false;
  char line_end = '\n';
};

/// Reads lines through a small buffer. Unless the separator is a space, a quoted cell can hold line
/// breaks.
class LineReader {
 public:
  LineReader(const Source& source, const Dialect& dialect, Place start, std::uint64_t exclusive_end)
      : source_(source), dialect_(dialect), place_(start), exclusive_end_(exclusive_end) {}

  /// Valid until the next call.
  std::optional<Line> next();
  /// Where the next line starts.
  Place place() const { return place_; }

 private:
  std::size_t end_outside_quotes() const;
  void read_more();

  const Source& source_;
  Dialect dialect_;
  Place place_;
  std::uint64_t exclusive_end_;
  std::string buffer_;
  std::string_view rest_;
  bool has_quotes_ = false;
};

/// `npos` if there is none. A doubled quote closes nothing.
std::size_t closing_quote(std::string_view text, std::size_t opening);

/// Whether it starts with # or %, and not with a spreadsheet's error such as #REF!.
bool is_comment(std::string_view text);

}  // namespace tensorkeep::text
