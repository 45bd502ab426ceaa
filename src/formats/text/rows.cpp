#include "formats/text/rows.hpp"

#include <algorithm>
#include <limits>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::text {
namespace {

Grouping grouping_of(const Dialect& dialect) {
  if (dialect.separator == ' ') return Grouping::never;
  return dialect.is_decimal_given ? Grouping::always : Grouping::evident;
}

[[noreturn]] void fail_word(const Line& line, std::uint64_t column, std::string_view word) {
  const char* advice = "Correct it";
  if (parse_number(word, '.', Grouping::always) || parse_number(word, ',', Grouping::always)) {
    advice = "Correct it, or give the decimal mark with --decimal";
  } else if (column == 1) {
    advice = "Correct it or, if the first column names the rows, use --index yes";
  }
  fail(ErrorCode::corrupt, "line {}, column {}: {} is not a number. {}", line.place.line, column,
       quote(abbreviate(word, 40)), advice);
}

[[noreturn]] void fail_width(const Line& line, std::uint64_t column, bool is_short,
                             const RowFormat& format) {
  fail(ErrorCode::corrupt, "line {}, column {}: the row {}, and the table has {} column{}. {}",
       line.place.line, column, is_short ? "ends before it" : "goes on", format.cells(),
       format.cells() == 1 ? "" : "s",
       is_short ? "Complete the row or, if the file is cut off, get it again"
                : "Correct the row, or check --separator");
}

/// A label can start like a comment: # and % are among GloVe's words.
bool is_labelled_row(const Line& line, const RowFormat& format) {
  if (format.labels == Labels::none) return false;
  Cells cells(line.text, format.dialect.separator);
  cells.next();
  std::uint64_t count = 0;
  for (; !cells.done(); ++count) {
    const std::string_view cell = cells.next().text;
    if (!cell.empty() && !parse_number(cell, format.dialect.decimal, Grouping::always))
      return false;
  }
  return count >= format.columns;
}

}  // namespace

LineKind kind_of(const Line& line, const RowFormat& format) {
  if (!line.text.empty() && line.text.front() >= '0' && line.text.front() <= '9')
    return LineKind::row;
  if (is_comment(line.text))
    return is_labelled_row(line, format) ? LineKind::row : LineKind::ignored;
  const char separator = format.dialect.separator;
  const auto is_filler = [&](char each) {
    return each == separator || each == ' ' || each == '\t';
  };
  if (!std::ranges::all_of(line.text, is_filler)) return LineKind::row;
  const std::uint64_t separators = std::ranges::count(line.text, separator);
  const bool is_row = separator != ' ' && format.labels == Labels::none && separators > 0 &&
                      separators + 1 >= format.columns;
  return is_row ? LineKind::empty_row : LineKind::ignored;
}

std::string label_of(const Line& line, const RowFormat& format) {
  Cells cells(line.text, format.dialect.separator);
  return format.labels == Labels::words ? std::string(cells.next_word(format.dialect.decimal))
                                        : cells.next().unescaped();
}

void parse_row(const Line& line, const RowFormat& format, std::span<double> out) {
  const Dialect& dialect = format.dialect;
  Cells cells(line.text, dialect.separator);
  if (format.labels == Labels::words) cells.next_word(dialect.decimal);
  if (format.labels == Labels::cells) cells.next();
  const std::uint64_t first_column = format.cells() - format.columns + 1;
  for (std::size_t at = 0; at < out.size(); ++at) {
    if (dialect.decimal == '.') at += cells.take_plain_numbers(out.subspan(at));
    if (at == out.size()) break;
    if (cells.done()) fail_width(line, first_column + at, true, format);
    const std::string_view cell = trimmed(cells.next().text);
    if (cell.empty()) {
      if (format.ends_with_separator && cells.done())
        fail_width(line, first_column + at, true, format);
      out[at] = std::numeric_limits<double>::quiet_NaN();
    } else if (const auto value = parse_number(cell, dialect.decimal, grouping_of(dialect))) {
      out[at] = *value;
    } else {
      fail_word(line, first_column + at, cell);
    }
  }
  for (std::uint64_t column = format.cells() + 1; !cells.done(); ++column) {
    if (!cells.next().text.empty()) fail_width(line, column, false, format);
  }
}

}  // namespace tensorkeep::text
