#include "formats/text/lines.hpp"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::text {

std::optional<Line> LineReader::next() {
  std::size_t end = npos;
  while (true) {
    end = has_quotes_ ? end_outside_quotes() : rest_.find(dialect_.line_end);
    if (end != npos || place_.offset + rest_.size() == exclusive_end_) break;
    read_more();
  }
  if (rest_.empty()) return std::nullopt;
  Line line{rest_.substr(0, end), place_};
  const std::size_t taken = std::min(line.text.size() + 1, rest_.size());
  rest_.remove_prefix(taken);
  place_.offset += taken;
  place_.line += 1 + (has_quotes_ ? std::ranges::count(line.text, dialect_.line_end) : 0);
  // DOS ends a file with Ctrl-Z.
  while (line.text.ends_with('\r') || line.text.ends_with('\x1A')) line.text.remove_suffix(1);
  return line;
}

std::size_t LineReader::end_outside_quotes() const {
  std::size_t end = rest_.find(dialect_.line_end);
  if (is_comment(rest_.substr(0, end))) return end;
  for (std::size_t at = 0; (at = rest_.substr(0, end).find('"', at)) != npos; ++at) {
    // Inside a cell, a quote is a letter like any other.
    if (at > 0 && rest_[at - 1] != dialect_.separator) continue;
    at = closing_quote(rest_, at);
    if (at == npos) return npos;
    if (at > end) end = rest_.find(dialect_.line_end, at);
  }
  return end;
}

void LineReader::read_more() {
  const std::size_t kept = rest_.size();
  const std::uint64_t most = get_limit(Limit::line_bytes);
  if (kept > most) {
    fail_limit(Limit::line_bytes,
               fmt::format("line {} is longer than {}. Close its quotes, or write one value on "
                           "each line",
                           place_.line, format_bytes(most)));
  }
  const std::uint64_t offset = place_.offset + kept;
  const std::size_t more = std::min(
      {exclusive_end_ - offset, std::max<std::uint64_t>(kept, 256 * kib), most + 1 - kept});
  buffer_.erase(0, buffer_.size() - kept);
  buffer_.resize(kept + more);
  source_.read_at(offset, std::as_writable_bytes(std::span(buffer_)).subspan(kept));
  rest_ = buffer_;
  has_quotes_ = dialect_.separator != ' ' && rest_.find('"') != npos;
}

std::size_t closing_quote(std::string_view text, std::size_t opening) {
  std::size_t at = text.find('"', opening + 1);
  while (at != npos && text.substr(at + 1).starts_with('"')) at = text.find('"', at + 2);
  return at;
}

bool is_comment(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  if (!text.starts_with('#')) return text.starts_with('%');
  constexpr auto errors = std::to_array<std::string_view>(
      {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"});
  return std::ranges::none_of(errors, [&](auto error) { return text.starts_with(error); });
}

}  // namespace tensorkeep::text
