#include "formats/text/cells.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/base/text.hpp"
#include "core/platform/numbers.hpp"
#include "core/platform/threads.hpp"
#include "formats/text/lines.hpp"

namespace tensorkeep::text {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Whether a number that no double holds is too small for one, and not too large.
bool is_tiny(std::string_view text) {
  const std::string_view digits = text.substr(0, text.find_first_of("eE"));
  std::string_view exponent = text.substr(std::min(text.size(), digits.size() + 1));
  const bool is_negative = take_prefix(exponent, "-");
  take_prefix(exponent, "+");
  const auto power = exponent.empty() ? 0 : parse_count(exponent).value_or(UINT64_MAX);
  const double places = static_cast<double>(std::min(digits.find('.'), digits.size())) -
                        static_cast<double>(digits.find_first_not_of("-0."));
  return places + (is_negative ? -1.0 : 1.0) * static_cast<double>(power) < 0;
}

std::optional<double> parse_plain(std::string_view text) {
  double value = 0;
  const auto [end, fault] = platform::parse_double(text, value);
  if (end != text.end() || fault == std::errc::invalid_argument) return std::nullopt;
  if (fault == std::errc()) return value;
  return is_tiny(text) ? 0 : infinity;
}

/// As pandas, R, spreadsheets and Microsoft's C library write them.
std::optional<double> parse_special(std::string_view text) {
  constexpr auto missing =
      std::to_array<std::string_view>({"na", "n/a", "#n/a", "<na>", "null", "none"});
  const std::string word = lower_case(text.substr(0, 16));
  if (word.starts_with("1.#inf") || word == "∞") return infinity;
  if (word.starts_with("1.#qnan") || word.starts_with("1.#ind") ||
      std::ranges::count(missing, word) > 0)
    return not_a_number;
  return std::nullopt;
}

/// Whether `whole` is like "12,345,678".
bool is_grouped(std::string_view whole, char mark) {
  if (whole.size() < 5 || whole.size() % 4 == 0 || whole.starts_with('0')) return false;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    if ((whole.size() - at) % 4 == 0 ? whole[at] != mark : !is_digit(whole[at])) return false;
  }
  return true;
}

/// Takes out the spaces or apostrophes between thousands, if it has just those.
void ungroup(std::string& number, char decimal) {
  if (std::ranges::none_of(number, [](unsigned char each) { return each <= '\'' || each > 127; }))
    return;
  std::string spaced = number;
  for (const std::string_view mark : {"\u00A0", "\u202F", "'"}) {
    for (std::size_t at = 0; (at = spaced.find(mark, at)) < 64;)
      spaced.replace(at, mark.size(), " ");
  }
  const std::size_t whole = spaced.find(decimal);
  // With no fraction, plain spaces are more likely to separate cells.
  if ((whole == npos && spaced == number) || spaced.rfind(' ') > whole ||
      !is_grouped(std::string_view(spaced).substr(0, whole), ' '))
    return;
  std::erase(spaced, ' ');
  number = spaced;
}

std::optional<double> parse_unsigned(std::string_view text, char decimal, Grouping grouping) {
  if (text.empty() || text.starts_with('-') || text.ends_with(',')) return std::nullopt;
  if (!is_digit(text.front()) && text.front() != decimal)
    return parse_plain(text.starts_with('.') ? "" : text);
  struct Kept {  // so that no cell needs an allocation
    std::string text;
  };
  std::string& plain = platform::of_this_thread<Kept>().text;
  plain = text;
  if (grouping != Grouping::never) ungroup(plain, decimal);
  if (const char other = decimal == '.' ? ',' : '.'; text.find(other) != npos) {
    const std::size_t whole = text.find(decimal);
    const bool is_evident = whole != npos || text.find(other) != text.rfind(other);
    if (grouping < (is_evident ? Grouping::evident : Grouping::always) ||
        text.rfind(other) > whole || !is_grouped(text.substr(0, whole), other))
      return std::nullopt;
    std::erase(plain, other);
  }
  for (char& letter : plain) {
    if (letter == decimal) letter = '.';
    if (letter == 'D' || letter == 'd') letter = 'e';
  }
  // Fortran leaves out the letter before an exponent of three digits.
  if (const std::size_t sign = plain.size() - 4;
      plain.size() > 6 && (plain[sign] == '-' || plain[sign] == '+') && is_digit(plain[sign - 1]) &&
      plain.find('.') != npos)
    plain.insert(sign, 1, 'e');
  return parse_plain(plain);
}

bool is_number(std::string_view cell) {
  return parse_number(cell, '.', Grouping::never) || parse_number(cell, ',', Grouping::never);
}

}  // namespace

std::optional<double> parse_number(std::string_view cell, char decimal, Grouping grouping) {
  constexpr std::string_view hard_space = "\u00A0";
  take_prefix(cell, hard_space);
  if (cell.ends_with(hard_space)) cell.remove_suffix(hard_space.size());
  const bool is_negative = take_prefix(cell, "-") || take_prefix(cell, "\u2212");
  if (!is_negative) take_prefix(cell, "+");
  std::optional<double> value = parse_unsigned(cell, decimal, grouping);
  if (!value) value = parse_special(cell);
  return value && is_negative ? -*value : value;
}

std::string Cell::unescaped() const {
  std::string result;
  for (std::size_t at = 0; at < text.size(); at += is_quoted && text[at] == '"' ? 2 : 1)
    result += text[at];
  return result;
}

Cells::Cells(std::string_view line, char separator) : rest_(line), separator_(separator) {
  rest_.remove_prefix(skip_blanks(0));
  done_ = separator_ == ' ' && rest_.empty();
}

std::size_t Cells::skip_blanks(std::size_t from) const {
  while (from < rest_.size() && is_blank(rest_[from])) ++from;
  return from;
}

std::size_t Cells::find_separator() const {
  return std::ranges::find_if(rest_, [&](char each) { return is_separator(each); }) - rest_.begin();
}

void Cells::advance(std::size_t end) {
  done_ = end == rest_.size();
  rest_.remove_prefix(done_ ? end : skip_blanks(end + 1));
  if (separator_ == ' ') done_ = rest_.empty();
}

Cell Cells::next() {
  if (const std::size_t close = rest_.starts_with('"') ? closing_quote(rest_, 0) : npos;
      close != npos) {
    const std::size_t end = separator_ == ' ' ? close + 1 : skip_blanks(close + 1);
    if (end == rest_.size() || is_separator(rest_[end])) {
      const Cell cell{rest_.substr(1, close - 1), true};
      advance(end);
      return cell;
    }
  }
  const std::size_t end = find_separator();
  const std::string_view text = rest_.substr(0, end);
  const std::size_t hash = separator_ == ' ' ? skip_blanks(end) : text.find('#');
  if (hash > 0 && hash < rest_.size() && rest_[hash] == '#' && is_blank(rest_[hash - 1]) &&
      is_comment(rest_.substr(hash)) && is_number(trimmed(text.substr(0, hash)))) {
    advance(rest_.size());
    return {trimmed(text.substr(0, hash))};
  }
  advance(end);
  return {trimmed(text)};
}

std::string_view Cells::next_word(char decimal) {
  const char* const start = rest_.data();
  for (std::size_t end = find_separator();;) {
    const std::string_view word(start, rest_.data() + end);
    advance(end);
    end = find_separator();
    if (done_ || parse_number(Cells(*this).next().text, decimal, Grouping::never)) return word;
  }
}

std::size_t Cells::take_plain_numbers(std::span<double> out) {
  std::size_t count = 0;
  for (; count < out.size() && !done_; ++count) {
    const auto [end, fault] = platform::parse_double(rest_, out[count]);
    if (fault != std::errc() || (end != rest_.end() && !is_separator(*end))) break;
    const std::string_view before = rest_;
    advance(end - rest_.begin());
    if (!rest_.starts_with('#')) continue;
    rest_ = before;
    break;
  }
  return count;
}

}  // namespace tensorkeep::text
