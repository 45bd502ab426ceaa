#include "formats/code/yaml_tokens.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/code/escapes.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

/// YAML 1.1 has five kinds of line break.
std::string with_line_feeds(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    const std::size_t size = rest.starts_with("\r\n") || rest.starts_with("\u0085")     ? 2
                             : rest.starts_with("\u2028") || rest.starts_with("\u2029") ? 3
                             : rest[0] == '\r'                                          ? 1
                                                                                        : 0;
    // libyaml skips a byte order mark at the start of any line, and PyYAML does not.
    const bool is_marked = rest.starts_with("\ufeff") && (plain.empty() || plain.back() == '\n');
    if (rest[0] == '\0' || is_marked) reject_yaml(1 + std::ranges::count(plain, '\n'));
    plain += size > 0 ? '\n' : rest[0];
    at += size > 0 ? size - 1 : 0;
  }
  return plain;
}

class YamlLexer {
 public:
  using Kind = YamlToken::Kind;

  explicit YamlLexer(std::string_view text) : text_(with_line_feeds(text)) {}

  std::vector<YamlToken> read_all() {
    while (skip_to_token(), here() != '\0') {
      close_blocks(column());
      read_token();
      if (tokens_.size() > checked_ + 1024)
        check_per_tensor(checked_ = tokens_.size(), 16, "tokens in one YAML file");
    }
    if (in_flow()) reject_yaml(line_);
    close_blocks(-1);
    add(Kind::end);
    return std::move(tokens_);
  }

 private:
  /// Where a key would start, if a colon follows on its line.
  struct KeyStart {
    std::size_t token;
    std::size_t line;
    std::int64_t column;
  };

  char here(std::size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0';
  }
  bool is_one_of(std::string_view letters, std::size_t ahead = 0) const {
    return letters.find(here(ahead)) != std::string_view::npos;
  }
  bool is_blank(std::size_t ahead = 0) const {
    return here(ahead) == '\0' || is_one_of(" \t\n", ahead);
  }
  std::int64_t column() const { return static_cast<std::int64_t>(at_ - line_start_); }
  bool in_flow() const { return keys_.size() > 1; }
  bool at_document_mark() const {
    const std::string_view start = std::string_view(text_).substr(at_, 3);
    return column() == 0 && (start == "---" || start == "...") && is_blank(3);
  }
  char next() {
    const char letter = here();
    if (letter == '\0') reject_yaml(line_);
    ++at_;
    if (letter == '\n') {
      ++line_;
      line_start_ = at_;
    }
    return letter;
  }
  void skip_spaces() {
    while (is_one_of(" \t")) ++at_;
  }
  std::string read_line() {
    std::string line;
    while (here() != '\0' && here() != '\n') line += next();
    return line;
  }
  std::string read_word() {
    std::string word;
    while (!is_blank()) word += next();
    return word;
  }
  void add(Kind kind, std::string text = {}) { tokens_.push_back({kind, line_, std::move(text)}); }

  void skip_to_token() {
    while (true) {
      skip_spaces();
      if (here() == '#') read_line();
      if (here() != '\n') return;
      next();
      may_start_key_ |= !in_flow();
    }
  }

  void close_blocks(std::int64_t column) {
    for (; !in_flow() && indents_.back() > column; indents_.pop_back()) add(Kind::block_end);
  }
  bool open_block(std::int64_t column) {
    if (in_flow() || indents_.back() >= column) return false;
    indents_.push_back(column);
    check_limit(Limit::nesting, indents_.size());
    return true;
  }
  void mark_key() {
    if (may_start_key_) keys_.back() = {tokens_.size(), line_, column()};
    may_start_key_ = false;
  }

  /// A sign after which a node starts, such as "- ".
  void read_sign(Kind kind, Kind block) {
    if (!in_flow() && !may_start_key_) reject_yaml(line_);
    if (open_block(column())) add(block);
    keys_.back().reset();
    may_start_key_ = !in_flow() || kind == Kind::flow_entry;
    next();
    add(kind);
  }

  void read_colon() {
    const std::optional<KeyStart> key = keys_.back();
    if (!key || key->line != line_) return read_sign(Kind::value, Kind::block_map);
    const auto insert = [&](Kind kind) {
      tokens_.insert(tokens_.begin() + static_cast<std::ptrdiff_t>(key->token), {kind, line_});
    };
    insert(Kind::key);
    if (open_block(key->column)) insert(Kind::block_map);
    keys_.back().reset();
    may_start_key_ = false;
    next();
    add(Kind::value);
  }

  void read_token() {
    const char first = here();
    if (at_document_mark() || (first == '%' && column() == 0)) return read_document_line();
    if (first == '-' && is_blank(1)) return read_sign(Kind::block_entry, Kind::block_list);
    if (first == '?' && (in_flow() || is_blank(1))) return read_sign(Kind::key, Kind::block_map);
    if (first == ':' && (in_flow() || is_blank(1))) return read_colon();
    if (is_one_of(",]}") && !in_flow()) reject_yaml(line_);
    if (first == ',') return read_sign(Kind::flow_entry, Kind::end);
    if (is_one_of("]}")) {
      keys_.pop_back();
      may_start_key_ = false;
      next();
      return add(Kind::flow_end);
    }
    if (is_one_of("|>") && !in_flow()) return read_block_scalar();
    if (is_one_of("|>%@`")) reject_yaml(line_);
    mark_key();
    if (is_one_of("[{")) {
      keys_.emplace_back();
      check_limit(Limit::nesting, keys_.size());
      may_start_key_ = true;
      add(next() == '[' ? Kind::flow_list : Kind::flow_map);
    } else if (is_one_of("*&")) {
      std::string name;
      for (next(); is_name_letter(here()) || here() == '-';) name += next();
      if (name.empty() || !(is_blank() || is_one_of("?:,]}"))) reject_yaml(line_);
      add(first == '*' ? Kind::alias : Kind::anchor, std::move(name));
    } else if (first == '!') {
      read_tag();
    } else if (is_one_of("'\"")) {
      read_quoted();
    } else {
      read_plain();
    }
  }

  void read_document_line() {
    if (in_flow()) reject_yaml(line_);
    close_blocks(-1);
    keys_.back().reset();
    may_start_key_ = false;
    const std::string word = read_word();
    if (word[0] != '%') {
      // Directives hold for the one document that follows them.
      if (word == "---") handles_ = std::exchange(next_handles_, {});
      return add(Kind::document);
    }
    if (word == "%TAG") {
      skip_spaces();
      const std::string handle = read_word();
      skip_spaces();
      next_handles_[handle] = read_word();
      if (next_handles_[handle].size() > 1024) reject_yaml(line_);
    }
    read_line();
  }

  void read_tag() {
    std::string word;
    // libyaml ends a tag at a comma in brackets, where PyYAML would read on.
    while (!is_blank() && !(in_flow() && here() == ',' && !word.starts_with("!<"))) word += next();
    if (word.starts_with("!<") && word.ends_with('>')) {
      word = word.substr(2, word.size() - 3);
    } else if (word != "!") {
      const std::size_t second = word.find('!', 1);
      const std::string handle = word.substr(0, second == std::string::npos ? 1 : second + 1);
      const auto given = handles_.find(handle);
      word.replace(0, handle.size(),
                   given != handles_.end() ? given->second
                   : handle == "!!"        ? "tag:yaml.org,2002:"
                                           : handle);
    }
    std::string tag;
    for (std::size_t at = 0; at < word.size(); ++at) {
      const auto byte =
          word[at] == '%' ? leading_hex(std::string_view(word).substr(at + 1), 2) : std::nullopt;
      tag += byte ? static_cast<char>(*byte) : word[at];
      at += byte ? 2 : 0;
    }
    add(Kind::tag, std::move(tag));
  }

  /// White space inside a scalar: one line break reads as a space, and more as one fewer.
  std::string read_folded() {
    const std::size_t start = at_, first_line = line_;
    while (is_one_of(" \t\n")) next();
    const std::size_t breaks = line_ - first_line;
    if (breaks == 0) return text_.substr(start, at_ - start);
    return breaks == 1 ? std::string(" ") : std::string(breaks - 1, '\n');
  }

  void read_escape(std::string& text) {
    using namespace std::string_view_literals;
    constexpr std::string_view letters = "0abt\tnvfre \"\\/N_",
                               meanings = "\0\a\b\t\t\n\v\f\r\x1b \"\\/\x85\xa0"sv;
    const char letter = next();
    if (letter == '\n') {
      while (is_one_of(" \t\n")) text.append(next() == '\n' ? 1 : 0, '\n');
    } else if (const std::size_t place = letters.find(letter); place < letters.size()) {
      append_utf8(text, static_cast<unsigned char>(meanings[place]));
    } else if (letter == 'L' || letter == 'P') {
      append_utf8(text, letter == 'L' ? 0x2028 : 0x2029);
    } else {
      const std::size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
      const auto character = leading_hex(std::string_view(text_).substr(at_), digits);
      if (!character) reject_yaml(line_);
      append_utf8(text, *character);
      at_ += digits;
    }
  }

  void read_quoted() {
    const char mark = next();
    std::string text;
    while (here() != mark || (mark == '\'' && here(1) == mark)) {
      if (is_one_of(" \t\n")) {
        text += read_folded();
      } else if (const char letter = next(); letter == '\\' && mark == '"') {
        read_escape(text);
      } else {
        text += letter == mark ? next() : letter;
      }
    }
    next();
    add(Kind::quoted, std::move(text));
  }

  bool at_end_of_plain() const {
    return is_blank() || (in_flow() && is_one_of(",[]{}")) ||
           (here() == ':' && (is_blank(1) || (in_flow() && is_one_of(",[]{}", 1))));
  }

  void read_plain() {
    std::string text, gap;
    while (!at_end_of_plain()) {
      text += gap;
      while (!at_end_of_plain()) text += next();
      const std::size_t first_line = line_;
      gap = read_folded();
      may_start_key_ = line_ != first_line;
      if (gap.empty() || here() == '#' || at_document_mark() ||
          (!in_flow() && column() <= indents_.back()))
        break;
    }
    if (text.empty()) reject_yaml(line_);
    add(Kind::plain, std::move(text));
  }

  void read_block_scalar() {
    keys_.back().reset();
    may_start_key_ = true;
    const bool is_folded = next() == '>';
    const std::int64_t least = std::max<std::int64_t>(indents_.back() + 1, 1);
    std::optional<std::int64_t> indent;
    char ending = ' ';
    while (is_one_of("+-123456789")) {
      const char letter = next();
      if (is_digit(letter)) indent = least + (letter - '1');
      if (!is_digit(letter)) ending = letter;
    }
    skip_spaces();
    if (const std::string rest = read_line(); !rest.empty() && rest[0] != '#') reject_yaml(line_);

    std::string text;
    std::size_t breaks = 0;
    std::int64_t widest = least;
    bool was_flush = false;
    for (bool is_first = true; here() == '\n'; is_first = false) {
      next();
      breaks += is_first ? 0 : 1;
      while (here() == ' ' && (!indent || column() < *indent)) next();
      widest = std::max(widest, column());
      if (here() == '\n') continue;
      if (!indent) indent = widest;
      if (column() < *indent || here() == '\0') break;
      const bool is_flush = !is_one_of(" \t");
      const bool folds = is_folded && was_flush && is_flush;
      text += folds && breaks == 1 ? std::string(" ") : std::string(breaks - (folds ? 1 : 0), '\n');
      text += read_line();
      breaks = 0;
      was_flush = is_flush;
    }
    if (ending == '+' || (ending == ' ' && breaks > 0 && !text.empty()))
      text.append(ending == '+' ? breaks : 1, '\n');
    add(Kind::quoted, std::move(text));
  }

  std::string text_;
  std::size_t at_ = 0, line_ = 1, line_start_ = 0, checked_ = 0;
  std::vector<YamlToken> tokens_;
  std::vector<std::int64_t> indents_{-1};
  /// One outside all brackets, and one for each that is open.
  std::vector<std::optional<KeyStart>> keys_{std::nullopt};
  bool may_start_key_ = true;
  std::map<std::string, std::string> handles_, next_handles_;
};

}  // namespace

void reject_yaml(std::size_t line) {
  fail(ErrorCode::corrupt,
       "the text is not YAML in UTF-8 at line {}, so the code that it asks for is unknown",
       with_commas(line));
}

std::vector<YamlToken> yaml_tokens(std::string_view text) {
  return YamlLexer(without_byte_order_mark(text)).read_all();
}

}  // namespace tensorkeep::code
