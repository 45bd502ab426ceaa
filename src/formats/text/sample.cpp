#include "formats/text/sample.hpp"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/text/cells.hpp"

namespace tensorkeep::text {
namespace {

using Kind = Profile::Kind;

bool starts_like_a_number(std::string_view cell) {
  const std::size_t at = cell.find_first_not_of("+-.");
  return at < cell.size() && cell[at] >= '0' && cell[at] <= '9';
}

/// Such as "True", "$1.50" or an accountant's "(1.5)".
bool may_be_value(std::string_view cell) {
  const std::string word = lower_case(cell.substr(0, 6));
  return word == "true" || word == "false" ||
         (cell.find_first_of("$([") == 0 && starts_like_a_number(cell.substr(1)));
}

/// Also counts what the cell tells of the decimal mark.
Kind classify(std::string_view cell, Grouping grouping, std::optional<char> decimal,
              Profile& line) {
  if (cell.empty()) return Kind::empty;
  const auto with = [&](char mark) {
    return decimal.value_or(mark) == mark && parse_number(cell, mark, grouping);
  };
  const bool has_mark =
      std::ranges::any_of(cell, [](char each) { return each == '.' || each == ','; });
  const bool with_point = with('.');
  const bool with_comma = (has_mark || !with_point) && with(',');
  if (!with_point && !with_comma) return Kind::word;
  if (has_mark && with_point && with_comma) {
    line.doubtful = cell;
  } else if (has_mark) {
    ++(with_point ? line.points : line.commas);
  }
  return Kind::number;
}

/// Enough to judge by: many short lines, or a few long ones.
std::vector<SampleLine> first_lines(const Source& source, const Dialect& dialect, Place start) {
  std::vector<SampleLine> lines;
  LineReader reader(source, dialect, start, source.size());
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  std::uint64_t comment_bytes = 0;
  while (count < 500 && (count < 8 || bytes < 64 * kib) && (count < 2 || bytes < 8 * mib)) {
    const std::optional<Line> line = reader.next();
    if (!line) break;
    const bool is_remark = is_comment(line->text);
    if (is_remark ? comment_bytes > 64 * kib
                  : line->text.find_first_not_of(' ') == std::string::npos)
      continue;
    lines.push_back({std::string(line->text), line->place, is_remark});
    count += is_remark ? 0 : 1;
    (is_remark ? comment_bytes : bytes) += line->text.size();
  }
  return lines;
}

/// Greater is better. The later lines count first, as titles and headers mislead.
std::array<std::uint64_t, 4> score(const std::vector<std::string_view>& lines, char separator,
                                   std::optional<char> decimal) {
  std::uint64_t late_rows = 0;
  std::uint64_t late_bare_rows = 0;
  std::uint64_t bare_rows = 0;
  std::uint64_t numbers = 0;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    // The start of a long line will do, without the cell that is cut.
    std::string_view text = lines[at].substr(0, 16 * kib);
    if (text.size() < lines[at].size()) text = text.substr(0, text.rfind(separator));
    const Profile line = profile_of(text, separator, decimal);
    numbers += line.numbers;
    // A single column goes to the comma or the space.
    if (!line.is_row() || (line.cells == 1 && separator != ',' && separator != ' ')) continue;
    const std::uint64_t is_late = at >= lines.size() / 2 ? 1 : 0;
    late_rows += is_late;
    late_bare_rows += line.is_labelled() ? 0 : is_late;
    bare_rows += line.is_labelled() ? 0 : 1;
  }
  return {late_rows, late_bare_rows, bare_rows, late_rows == 0 ? numbers : 0};
}

char best_separator(const std::vector<SampleLine>& sample, std::optional<char> decimal) {
  std::vector<std::string_view> lines;
  for (const SampleLine& line : sample) {
    if (!line.is_comment) lines.push_back(line.text);
  }
  // The first of equals wins.
  const std::string_view candidates = decimal == ',' ? "\t;| ," : "\t;|, ";
  std::vector<std::array<std::uint64_t, 4>> scores;
  for (const char separator : candidates) scores.push_back(score(lines, separator, decimal));
  return candidates[std::ranges::max_element(scores) - scores.begin()];
}

}  // namespace

Profile profile_of(std::string_view line, char separator, std::optional<char> decimal) {
  Profile profile;
  const Grouping grouping = separator == ' ' ? Grouping::never : Grouping::always;
  for (Cells cells(line, separator); !cells.done();) {
    const Cell cell = cells.next();
    const Kind kind = classify(trimmed(cell.text), grouping, decimal, profile);
    const std::uint64_t column = profile.cells++;
    if (kind != Kind::empty) profile.filled = profile.cells;
    if (kind == Kind::number || starts_like_a_number(cell.text)) ++profile.numeric;
    if (column == 0) {
      profile.first = cell.text.substr(0, 64);
      profile.first_kind = kind;
      profile.is_first_quoted = cell.is_quoted;
      profile.is_first_numeric = profile.numeric > 0 || may_be_value(cell.text);
    } else if (kind != Kind::empty) {
      ++(kind == Kind::number ? profile.numbers : profile.words);
      profile.counts_from_0 = profile.counts_from_0 && parse_count(cell.text) == column - 1;
      profile.counts_from_1 = profile.counts_from_1 && parse_count(cell.text) == column;
    }
  }
  return profile;
}

Sample take_sample(const Source& source, const TextOptions& options) {
  Sample sample;
  Dialect& dialect = sample.dialect;
  // Excel on a Mac can end lines with a carriage return alone.
  for (std::uint64_t offset = 0; offset < source.size(); offset += 64 * kib) {
    const std::string piece = peek(source, offset, 64 * kib + 1);
    if (piece.find('\n') != std::string::npos) break;
    if (piece.find('\r') >= 64 * kib) continue;
    dialect.line_end = '\r';
    break;
  }
  sample.lines = first_lines(source, dialect, {});

  std::optional<char> separator = options.separator;
  std::optional<std::uint64_t> hint_line;
  if (!sample.lines.empty()) {
    std::string_view hint = sample.lines.front().text;
    if (hint.starts_with('"')) hint = hint.substr(1, 5);
    if (hint.size() >= 5 && lower_case(hint.substr(0, 4)) == "sep=") {
      separator = separator.value_or(hint[4]);
      hint_line = sample.lines.front().place.line;
    }
  }
  sample.is_separator_given = separator.has_value();
  dialect.separator = separator ? *separator : best_separator(sample.lines, options.decimal);

  // Only now is it known where quotes join lines.
  sample.lines.clear();
  sample.lines = first_lines(source, dialect, {});
  std::erase_if(sample.lines, [&](const SampleLine& line) { return line.place.line == hint_line; });
  for (SampleLine& line : sample.lines) {
    if (!line.is_comment) line.profile = profile_of(line.text, dialect.separator, options.decimal);
  }
  return sample;
}

}  // namespace tensorkeep::text
