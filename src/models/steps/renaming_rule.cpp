#include "models/steps/renaming_rule.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

constexpr std::string_view number_hole = "{}";
constexpr std::string_view decimal_digits = "0123456789";
// So that a sum of two fits in 63 bits.
constexpr std::size_t longest_number = 18;

bool has_digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && decimal_digits.find(text[at]) != std::string_view::npos;
}

/// Of "+2" or "-2"; 0 of no text.
std::optional<std::int64_t> offset_in(std::string_view text) {
  if (text.empty()) return 0;
  const auto size = text.size() <= longest_number ? parse_count(text.substr(1)) : std::nullopt;
  if (!size || (text.front() != '+' && text.front() != '-')) return std::nullopt;
  return static_cast<std::int64_t>(*size) * (text.front() == '-' ? -1 : 1);
}

/// `part` is a view of `name`.
std::string_view all_before(std::string_view name, std::string_view part) {
  return {name.data(), static_cast<std::size_t>(part.data() - name.data())};
}

}  // namespace

RenamingRule::RenamingRule(const Renaming& rule)
    : from_(rule.from),
      to_(rule.to),
      at_start_(from_.starts_with('^')),
      at_end_(from_.ends_with('$')) {
  if (at_start_) from_.erase(0, 1);
  if (at_end_) from_.pop_back();
  if (rule.from.empty()) {
    fail(ErrorCode::invalid_argument,
         "a renaming needs text to replace. To add a prefix, replace '^'");
  }
  for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + number_hole.size()) {
    end = from_.find(number_hole, start);
    texts_.push_back(from_.substr(start, end - start));
  }
  if (texts_.size() > 1) find_holes();
}

void RenamingRule::find_holes() {
  std::size_t done = 0;
  for (std::size_t open = to_.find('{'); open != std::string::npos;
       open = to_.find('{', open + 1)) {
    const std::size_t close = to_.find('}', open);
    if (close == std::string::npos) break;
    const std::string_view inside = std::string_view(to_).substr(open + 1, close - open - 1);
    const auto offset = offset_in(inside);
    if (!offset && inside != "#") continue;
    holes_.push_back({to_.substr(done, open - done), offset.value_or(0), !offset});
    done = close + 1;
  }
  ending_ = to_.substr(done);
}

bool RenamingRule::renumbers() const { return std::ranges::any_of(holes_, &Hole::renumbers); }

bool RenamingRule::writes_braces() const {
  const auto has_braces = [](std::string_view text) {
    return text.find('}', text.find('{')) != std::string_view::npos;
  };
  if (std::ranges::any_of(texts_, has_braces)) return false;
  if (texts_.size() == 1) return has_braces(to_);
  return has_braces(ending_) || std::ranges::any_of(holes_, has_braces, &Hole::text_before);
}

void RenamingRule::count_numbers(std::string_view name) {
  for (const Match& match : matches_in(name)) {
    for (const std::string_view number : match.numbers)
      numbers_[std::string(all_before(name, number))].push_back(parse_count(number).value_or(0));
  }
}

void RenamingRule::finish_counting() {
  for (auto& [text, numbers] : numbers_) {
    std::ranges::sort(numbers);
    numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  }
}

void RenamingRule::add_to(TextIndex& index, std::size_t number) const {
  using enum TextIndex::Place;
  const std::string& longest = *std::ranges::max_element(texts_, {}, &std::string::size);
  if (at_start_ || longest.empty()) return index.add(texts_.front(), start, number);
  index.add(at_end_ ? texts_.back() : longest, at_end_ ? end : anywhere, number);
}

std::optional<RenamingRule::Match> RenamingRule::match_at(std::string_view name, std::size_t start,
                                                          bool is_literal) const {
  Match match;
  std::size_t at = start;
  for (const std::string& text : is_literal ? std::span(&from_, 1) : std::span(texts_)) {
    if (!is_literal && &text != &texts_.front()) {
      if (at > 0 && has_digit_at(name, at - 1)) return std::nullopt;
      const std::size_t size =
          std::min(name.find_first_not_of(decimal_digits, at), name.size()) - at;
      if (size == 0 || size > longest_number) return std::nullopt;
      match.numbers.push_back(name.substr(at, size));
      at += size;
    }
    if (!name.substr(at).starts_with(text)) return std::nullopt;
    at += text.size();
  }
  if (at_end_ && at != name.size()) return std::nullopt;
  match.text = name.substr(start, at - start);
  return match;
}

std::vector<RenamingRule::Match> RenamingRule::matches_in(std::string_view name) const {
  std::vector<Match> matches;
  const bool is_literal = texts_.size() == 1 || name.find(from_) != std::string_view::npos;
  for (std::size_t start = name.find(texts_.front()); start != std::string_view::npos;) {
    if (at_start_ && start > 0) break;
    auto match = match_at(name, start, is_literal);
    start += match ? std::max<std::size_t>(1, match->text.size()) : 1;
    if (match) matches.push_back(std::move(*match));
    start = name.find(texts_.front(), start);
  }
  return matches;
}

std::string RenamingRule::new_text(std::string_view name, const Match& match) const {
  if (match.numbers.empty()) return to_;
  if (holes_.size() > match.numbers.size()) {
    fail(
        ErrorCode::invalid_argument,
        "the new text {} has more places for numbers than {} matches. Give the old text one '{{}}' "
        "for each",
        quote(to_), quote(from_));
  }
  std::string text;
  for (std::size_t index = 0; index < holes_.size(); ++index) {
    const Hole& hole = holes_[index];
    const std::string_view written = match.numbers[index];
    const std::uint64_t number = parse_count(written).value_or(0);
    std::int64_t value = static_cast<std::int64_t>(number) + hole.offset;
    const auto peers = hole.renumbers ? numbers_.find(all_before(name, written)) : numbers_.end();
    if (peers != numbers_.end())
      value = std::ranges::lower_bound(peers->second, number) - peers->second.begin();
    if (value < 0) {
      fail(ErrorCode::invalid_argument,
           "the renaming to {} would give it the number {}. Leave it out, or use '{{#}}' to number "
           "from 0",
           quote(to_), value);
    }
    // Leading zeros stay.
    text += fmt::format("{}{:0{}}", hole.text_before, value,
                        written.starts_with('0') ? written.size() : 1);
  }
  return text + ending_;
}

std::optional<std::string> RenamingRule::apply(std::string_view name) const {
  const std::vector<Match> matches = matches_in(name);
  if (matches.empty()) return std::nullopt;
  std::string result;
  std::size_t done = 0;
  for (const Match& match : matches) {
    const std::size_t start = all_before(name, match.text).size();
    result.append(name.substr(done, start - done)).append(new_text(name, match));
    done = start + match.text.size();
  }
  return result.append(name.substr(done));
}

}  // namespace tensorkeep
