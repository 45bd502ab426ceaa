#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/text/lines.hpp"
#include "tensorkeep/open_options.hpp"

namespace tensorkeep::text {

/// What a line holds, under one separator.
struct Profile {
  enum class Kind : std::uint8_t { empty, number, word };

  std::string first;
  Kind first_kind = Kind::empty;
  bool is_first_quoted = false;
  bool is_first_numeric = false;
  std::uint64_t cells = 0;
  /// Up to the last cell that is not empty.
  std::uint64_t filled = 0;
  /// These two leave out the first cell.
  std::uint64_t numbers = 0;
  std::uint64_t words = 0;
  /// Numbers, and words that start like one.
  std::uint64_t numeric = 0;
  /// Whether the cells after the first count up from 0, or from 1.
  bool counts_from_0 = true;
  bool counts_from_1 = true;
  /// Numbers that only this decimal mark explains.
  std::uint64_t points = 0;
  std::uint64_t commas = 0;
  /// A number such as "1,234", which either mark explains.
  std::string doubtful;

  /// Numbers, perhaps after a label.
  bool is_row() const { return words == 0 && (numbers > 0 || first_kind == Kind::number); }
  bool is_labelled() const { return first_kind == Kind::word; }
  bool has_fractions() const { return points + commas > 0 || !doubtful.empty(); }
};

Profile profile_of(std::string_view line, char separator, std::optional<char> decimal);

struct SampleLine {
  std::string text;
  Place place;
  bool is_comment = false;
  /// Empty for a comment.
  Profile profile;

  Line line() const { return {text, place}; }
};

/// The first lines of a text, without blank ones.
struct Sample {
  /// The decimal mark is not yet chosen.
  Dialect dialect;
  /// Whether an option or a "sep=" line gave it.
  bool is_separator_given = false;
  std::vector<SampleLine> lines;
};

/// Chooses the separator under which most of the lines are numbers.
Sample take_sample(const Source& source, const TextOptions& options);

}  // namespace tensorkeep::text
