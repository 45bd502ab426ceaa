#include "formats/code/jinja_tokens.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/code/escapes.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

/// The size of the first character if Python's `\s` matches it, and else 0.
std::size_t space_at_start(std::string_view text) {
  if (text.empty()) return 0;
  const auto first = static_cast<unsigned char>(text[0]);
  if ((first >= 9 && first <= 13) || (first >= 28 && first <= 32)) return 1;
  if (first < 0x80) return 0;
  if (text.starts_with("\u0085") || text.starts_with("\u00a0")) return 2;
  static const Words wide("\u1680 \u2028 \u2029 \u202f \u205f \u3000");
  const std::string_view three = text.substr(0, 3);
  return wide.has(three) || (three.size() == 3 && three >= "\u2000" && three <= "\u200a") ? 3 : 0;
}

class JinjaLexer {
 public:
  using Kind = JinjaToken::Kind;

  explicit JinjaLexer(std::string_view text) : rest_(text) {}

  std::vector<JinjaToken> read_all() {
    while (skip_past("{")) {
      if (take("#")) {
        if (!skip_past("#}")) return std::move(tokens_);
      } else if (take("{")) {
        read_tag(Kind::print, "}}");
      } else if (take("%")) {
        if (take_bare_tag("raw", false)) {
          while (skip_past("{%") && !take_bare_tag("endraw", true)) continue;
        } else {
          read_tag(Kind::statement, "%}");
        }
      }
    }
    return std::move(tokens_);
  }

 private:
  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }
  bool skip_past(std::string_view mark) {
    const std::size_t found = rest_.find(mark);
    rest_.remove_prefix(found == std::string_view::npos ? rest_.size() : found + mark.size());
    return found != std::string_view::npos;
  }
  void skip_space() {
    while (const std::size_t size = space_at_start(rest_)) rest_.remove_prefix(size);
  }
  void skip_trimming_sign() {
    if (!take("-")) take("+");
  }

  /// After "{%": a tag that has only `word`.
  bool take_bare_tag(std::string_view word, bool may_end_with_plus) {
    const std::string_view before = rest_;
    skip_trimming_sign();
    skip_space();
    if (take(word)) {
      skip_space();
      if (take("%}") || take("-%}") || (may_end_with_plus && take("+%}"))) return true;
    }
    rest_ = before;
    return false;
  }

  void add(Kind kind, std::size_t size) {
    tokens_.push_back({kind, std::string(rest_.substr(0, size))});
    rest_.remove_prefix(size);
  }

  bool take_end(std::string_view end) {
    const bool has_sign = rest_.starts_with('-') || (end == "%}" && rest_.starts_with('+'));
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(end)) return false;
    rest_.remove_prefix(end.size() + (has_sign ? 1 : 0));
    return true;
  }

  void read_tag(Kind kind, std::string_view end) {
    static const Words pairs("// ** == != >= <=");
    add(kind, 0);
    skip_trimming_sign();
    // Inside brackets, the end of a tag is only signs.
    for (std::size_t open = 0; skip_space(), open > 0 || !take_end(end);) {
      if (rest_.empty()) reject_template("the end");
      if (tokens_.size() > checked_ + 1024)
        check_per_tensor(checked_ = tokens_.size(), 2, "tokens in one template");
      const char first = rest_[0];
      if (first == '"' || first == '\'') {
        read_string();
      } else if (is_digit(first)) {
        add(Kind::number, number_size());
      } else if (const std::size_t size = name_size(); size > 0) {
        add(Kind::name, size);
      } else {
        if (first == '(' || first == '[' || first == '{') ++open;
        if ((first == ')' || first == ']' || first == '}') && open-- == 0) reject_template(rest_);
        add(Kind::sign, pairs.has(rest_.substr(0, 2)) ? 2 : 1);
      }
    }
    add(Kind::close, 0);
  }

  std::size_t name_size() const {
    std::size_t size = 0;
    while (size < rest_.size() && space_at_start(rest_.substr(size)) == 0 &&
           (is_name_letter(rest_[size]) || static_cast<unsigned char>(rest_[size]) >= 0x80))
      ++size;
    return size;
  }

  /// The end of the digits from `at`, between which there may be single underscores.
  std::size_t end_of_digits(std::size_t at, std::string_view digits = "0123456789") const {
    const auto has_digit = [&](std::size_t place) {
      return place < rest_.size() && digits.find(rest_[place]) != std::string_view::npos;
    };
    while (has_digit(at) || (has_digit(at + 1) && rest_[at] == '_')) ++at;
    return at;
  }

  std::size_t number_size() const {
    const auto letter = [&](std::size_t at) { return at < rest_.size() ? rest_[at] : '\0'; };
    const char base = static_cast<char>(letter(1) | 32);
    if (letter(0) == '0' && (base == 'x' || base == 'o' || base == 'b')) {
      const std::size_t end = end_of_digits(2, base == 'x'   ? "0123456789abcdefABCDEF"
                                               : base == 'o' ? "01234567"
                                                             : "01");
      if (end > 2) return end;
    }
    std::size_t end = end_of_digits(0);
    // In "x.0.1", both numbers are indices.
    if (tokens_.back().kind == Kind::sign && tokens_.back().text == ".") return end;
    if (letter(end) == '.' && is_digit(letter(end + 1))) end = end_of_digits(end + 1);
    const std::size_t power = end + (letter(end + 1) == '+' || letter(end + 1) == '-' ? 2 : 1);
    return (letter(end) | 32) == 'e' && is_digit(letter(power)) ? end_of_digits(power) : end;
  }

  /// After a backslash, as Python's "unicode-escape".
  void read_escape(JinjaToken& token) {
    constexpr std::string_view letters = "\\'\"abfnrtv", meanings = "\\'\"\a\b\f\n\r\t\v";
    if (take("\r\n") || take("\r") || take("\n") || rest_.empty()) return;
    const char letter = rest_[0];
    const std::size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (const std::size_t place = letters.find(letter); place < letters.size()) {
      token.text += meanings[place];
      rest_.remove_prefix(1);
    } else if (const auto character = leading_hex(rest_.substr(1), digits)) {
      append_utf8(token.text, *character);
      rest_.remove_prefix(1 + digits);
    } else if (letter >= '0' && letter <= '7') {
      std::uint32_t number = 0;
      for (int count = 0; count < 3 && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '7';
           ++count) {
        number = number * 8 + static_cast<std::uint32_t>(rest_[0] - '0');
        rest_.remove_prefix(1);
      }
      append_utf8(token.text, number);
    } else {
      token.is_inexact |= letter == 'N';
      token.text += '\\';
    }
  }

  void read_string() {
    const std::string_view mark = rest_.substr(0, 1);
    JinjaToken token{Kind::text};
    for (rest_.remove_prefix(1); !take(mark);) {
      if (rest_.empty()) reject_template("the end");
      if (take("\\")) {
        read_escape(token);
      } else {
        token.text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    tokens_.push_back(std::move(token));
  }

  std::string_view rest_;
  std::vector<JinjaToken> tokens_;
  std::size_t checked_ = 0;
};

}  // namespace

void reject_template(std::string_view near) {
  fail(ErrorCode::corrupt, "a template is not valid Jinja near {}, so what it would do is unknown",
       quote(near.substr(0, 40)));
}

std::vector<JinjaToken> jinja_tokens(std::string_view text) { return JinjaLexer(text).read_all(); }

}  // namespace tensorkeep::code
