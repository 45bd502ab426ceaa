#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/code/escapes.hpp"
#include "formats/code/tree.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

class JsonParser {
 public:
  JsonParser(std::string_view text, Tree& out, bool (*is_skipped)(std::string_view))
      : text_(text), out_(out), is_skipped_(is_skipped) {}

  void read_all() {
    while (skip_space(), at_ < text_.size()) {
      out_.count();
      out_.roots.push_back(read_value(0, true));
    }
  }

 private:
  [[noreturn]] void reject() const {
    fail(ErrorCode::corrupt,
         "the text is cut off, or is not JSON in UTF-8, at byte {}, so the code that it asks for "
         "is unknown",
         with_commas(std::min(at_, text_.size())));
  }

  char here() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  void skip_space() {
    while (true) {
      while (here() == ' ' || here() == '\n' || here() == '\r' || here() == '\t') ++at_;
      if (here() != '/') return;
      const bool is_line = text_.substr(at_, 2) == "//";
      if (!is_line && text_.substr(at_, 2) != "/*") reject();
      const std::size_t end =
          is_line ? text_.find_first_of("\r\n", at_) : text_.find("*/", at_ + 2);
      at_ = end == std::string_view::npos ? text_.size() : end + (is_line ? 1 : 2);
    }
  }

  bool take(char wanted) {
    skip_space();
    if (here() != wanted) return false;
    ++at_;
    return true;
  }

  std::string unescaped(std::string_view raw) const {
    constexpr std::string_view letters = "\"\\/bfnrt", meanings = "\"\\/\b\f\n\r\t";
    std::string text;
    for (std::size_t at = 0; at < raw.size(); ++at) {
      if (raw[at] != '\\') {
        text += raw[at];
      } else if (const std::size_t place = letters.find(raw[++at]); place < letters.size()) {
        text += meanings[place];
      } else {
        const auto unit = leading_hex(raw.substr(at + 1), 4);
        if (raw[at] != 'u' || !unit) reject();
        at += 4;
        const bool may_pair = *unit >> 10U == 0x36 && raw.substr(at + 1, 2) == "\\u";
        const std::uint32_t low = may_pair ? leading_hex(raw.substr(at + 3), 4).value_or(0) : 0;
        const bool is_pair = low >> 10U == 0x37;
        append_utf8(text, is_pair ? 0x10000 + ((*unit & 1023U) << 10U | (low & 1023U)) : *unit);
        at += is_pair ? 6 : 0;
      }
    }
    return text;
  }

  /// From after the opening quote.
  std::string_view read_string(bool is_kept) {
    const std::size_t start = at_;
    bool has_escapes = false;
    for (; at_ < text_.size() && text_[at_] != '"'; ++at_) {
      if (text_[at_] != '\\') continue;
      has_escapes = true;
      ++at_;
    }
    if (at_ >= text_.size()) reject();
    const std::string_view raw = text_.substr(start, at_++ - start);
    return has_escapes && is_kept ? out_.keep(unescaped(raw)) : raw;
  }

  std::string_view read_word() {
    static const Words constants("true false null NaN Infinity");
    const std::size_t start = at_;
    while (is_name_letter(here()) || here() == '-' || here() == '+' || here() == '.') ++at_;
    const std::string_view word = text_.substr(start, at_ - start);
    if (word.empty() || !(is_digit(word[0]) || word[0] == '-' || constants.has(word))) reject();
    return word;
  }

  std::span<const Node> read_items(bool is_map, unsigned depth, bool is_kept) {
    if (depth > deepest_) check_limit(Limit::nesting, deepest_ = depth);
    const char end = is_map ? '}' : ']';
    std::vector<Node> items;
    while (!take(end)) {
      std::string_view key;
      if (is_map) {
        if (!take('"')) reject();
        key = read_string(is_kept);
        if (!take(':')) reject();
      }
      const bool keeps_item = is_kept && (is_skipped_ == nullptr || !is_skipped_(key));
      Node item = read_value(depth, keeps_item);
      item.key = key;
      if (keeps_item && (is_map || item.kind != Node::Kind::word || item.text == "null")) {
        out_.count();
        items.push_back(item);
      }
      if (!take(',') && here() != end) reject();
    }
    return out_.keep(std::move(items));
  }

  Node read_value(unsigned depth, bool is_kept) {
    if (take('"')) return {.kind = Node::Kind::text, .text = read_string(is_kept)};
    if (here() != '{' && here() != '[') return {.text = read_word()};
    const bool is_map = text_[at_++] == '{';
    return {.kind = is_map ? Node::Kind::map : Node::Kind::list,
            .items = read_items(is_map, depth + 1, is_kept)};
  }

  std::string_view text_;
  Tree& out_;
  bool (*is_skipped_)(std::string_view);
  std::size_t at_ = 0;
  unsigned deepest_ = 0;
};

}  // namespace

void parse_json(std::string_view text, Tree& out, bool (*is_skipped)(std::string_view)) {
  JsonParser(without_byte_order_mark(text), out, is_skipped).read_all();
}

}  // namespace tensorkeep::code
