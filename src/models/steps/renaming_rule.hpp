#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/text_index.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {

/// One `Renaming`. Each `{}` of its old text matches a whole number. In the new text, `{}` is the
/// next of those, `{+2}` and `{-2}` add to it, and `{#}` is its place among the numbers that names
/// have after the same text. A name that holds the old text as it is written has it replaced as
/// text.
class RenamingRule {
 public:
  explicit RenamingRule(const Renaming& rule);

  /// Whether it has `{#}`, and so must be shown every name before it is applied to any.
  bool renumbers() const;
  void count_numbers(std::string_view name);
  void finish_counting();

  /// Whether its new text has braces that stand for no number, and its old text gives no sign that
  /// names have braces.
  bool writes_braces() const;

  /// Adds a text that every name that it changes has.
  void add_to(TextIndex& index, std::size_t number) const;
  /// Empty if it finds nothing to replace. Throws if a number would be negative.
  std::optional<std::string> apply(std::string_view name) const;

 private:
  /// A place for a number in the new text.
  struct Hole {
    std::string text_before;
    std::int64_t offset = 0;
    bool renumbers = false;
  };
  /// Each view is of the name.
  struct Match {
    std::string_view text;
    std::vector<std::string_view> numbers;
  };

  void find_holes();
  std::optional<Match> match_at(std::string_view name, std::size_t start, bool is_literal) const;
  std::vector<Match> matches_in(std::string_view name) const;
  std::string new_text(std::string_view name, const Match& match) const;

  /// Without its anchors.
  std::string from_;
  std::string to_;
  bool at_start_;
  bool at_end_;
  /// The texts around the numbers of `from_`.
  std::vector<std::string> texts_;
  std::vector<Hole> holes_;
  std::string ending_;
  /// By all of a name that comes before a number: the numbers there, in order once they are
  /// counted.
  std::map<std::string, std::vector<std::uint64_t>, std::less<>> numbers_;
};

}  // namespace tensorkeep
