#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tensorkeep::text {

/// Whether the other mark can group thousands, as in "1,234.5". With `evident`, one such mark
/// and no decimal mark, as in "1,234", is not enough.
enum class Grouping : unsigned char { never, evident, always };

/// Correctly rounded. Empty unless all of `cell` is a number, or a spelling of NaN or infinity.
std::optional<double> parse_number(std::string_view cell, char decimal, Grouping grouping);

struct Cell {
  /// Without the blanks and quotes around it.
  std::string_view text;
  bool is_quoted = false;

  /// With doubled quotes made single.
  std::string unescaped() const;
};

/// The cells of one line, from the left. A comment after a number ends them.
class Cells {
 public:
  Cells(std::string_view line, char separator);

  bool done() const { return done_; }
  Cell next();
  /// What comes before the numbers of a word vector, with no regard to quotes. Some of GloVe's
  /// words hold spaces.
  std::string_view next_word(char decimal);
  /// The quick way: takes cells while they are plain numbers with a decimal point, and counts them.
  std::size_t take_plain_numbers(std::span<double> out);

 private:
  bool is_blank(char letter) const {
    return letter == ' ' || (letter == '\t' && separator_ != '\t');
  }
  bool is_separator(char letter) const {
    return letter == separator_ || (letter == '\t' && separator_ == ' ');
  }
  std::size_t skip_blanks(std::size_t from) const;
  std::size_t find_separator() const;
  /// Moves past the cell that ends at `end`.
  void advance(std::size_t end);

  std::string_view rest_;
  char separator_;
  bool done_ = false;
};

}  // namespace tensorkeep::text
