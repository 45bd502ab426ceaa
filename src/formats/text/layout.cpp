#include "formats/text/layout.hpp"

#include <algorithm>
#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::text {
namespace {

using Kind = Profile::Kind;
using Lines = std::span<const SampleLine>;

[[noreturn]] void ask(const SampleLine& line, std::string_view doubt, std::string_view options) {
  fail(ErrorCode::invalid_argument, "line {} ({}) is ambiguous: {}. Say which with {}",
       line.place.line, quote(abbreviate(line.text, 40)), doubt, options);
}

[[noreturn]] void ask_for_header(const SampleLine& line) {
  ask(line, "it can name the columns, or be a row", "--header yes or --header no");
}

/// Settles one question after another about a sample, from the top.
class LayoutFinder {
 public:
  LayoutFinder(const Sample& sample, const TextOptions& options)
      : sample_(sample),
        lines_(sample.lines),
        options_(options),
        separator_(sample.dialect.separator) {
    format_.dialect = sample.dialect;
  }

  Layout find() {
    check_commas();
    measure_rows();
    if (!take_counts()) {
      find_header();
      if (has_index())
        format_.labels = separator_ == ' ' && !header_ ? Labels::words : Labels::cells;
    }
    count_columns();
    choose_decimal();
    check_tabs();
    include_earlier_rows();
    if (!header_) take_header_from_comment();
    for (const SampleLine& line : lines_.first(first_)) {
      if (&line != header_ && (line.is_comment || !layout_.promised_rows))
        layout_.preamble.push_back(line);
    }
    layout_.format = format_;
    layout_.start = lines_[first_].place;
    return std::move(layout_);
  }

 private:
  /// Whether `test` holds for all the lines from `from` on that are rows of numbers.
  template <class Test>
  bool all_rows(std::size_t from, const Test& test) const {
    return std::ranges::all_of(lines_.subspan(from), [&](const SampleLine& line) {
      return !line.profile.is_row() || test(line.profile);
    });
  }
  bool has_fractions() const {
    return !all_rows(first_, [](const Profile& row) { return !row.has_fractions(); });
  }
  /// The first line from `from` on that is no comment, or the end.
  std::size_t content_from(std::size_t from) const {
    while (from < lines_.size() && lines_[from].is_comment) ++from;
    return from;
  }

  /// How many rows there are from `from` on, if their first cells count up from `start`.
  std::uint64_t counted_rows(std::size_t from, std::uint64_t start) const {
    std::uint64_t next = start;
    const auto is_next = [&](const Profile& row) { return parse_count(row.first) == next++; };
    return all_rows(from, is_next) ? next - start : 0;
  }

  void check_commas() const {
    if (separator_ != ',' || sample_.is_separator_given || options_.decimal) return;
    const SampleLine* example = nullptr;
    for (const SampleLine& line : lines_) {
      if (line.profile.cells < 2) continue;
      if (line.profile.cells > 2) return;
      const Profile other = profile_of(line.text, ' ', ',');
      if (!other.is_row() || other.commas == 0 || other.is_labelled() != line.profile.is_labelled())
        return;
      if (!example) example = &line;
    }
    if (example) {
      ask(*example, "its comma can separate two columns, or be a decimal mark",
          "--separator comma or --decimal comma");
    }
  }

  /// Finds the usual width, whether rows have labels, and the first line that can be a row.
  void measure_rows() {
    std::map<std::uint64_t, std::uint64_t> widths;
    std::uint64_t rows = 0;
    std::uint64_t labelled = 0;
    bool is_usual_labelled = false;
    for (const SampleLine& line : lines_) {
      if (!line.profile.is_row()) continue;
      ++rows;
      labelled += line.profile.is_labelled() ? 1 : 0;
      const std::uint64_t count = ++widths[line.profile.cells];
      // Of widths that are as common, the first wins, unless it can be a title's.
      if (count + (is_usual_labelled ? 1 : 0) <= widths[usual_cells_]) continue;
      usual_cells_ = line.profile.cells;
      is_usual_labelled = line.profile.is_labelled() && count == 1;
    }
    if (rows == 0) fail_without_rows();
    is_labelled_ = 2 * labelled > rows;
    // "Layer 1" above bare numbers is a title.
    const auto is_first = [&](const SampleLine& line) {
      const Profile& row = line.profile;
      return row.is_row() && (is_labelled_ || !row.is_labelled() || row.filled == usual_cells_ ||
                              options_.index == true);
    };
    first_ = std::ranges::find_if(lines_, is_first) - lines_.begin();
    for (const SampleLine& line : lines_.subspan(first_)) {
      if (line.profile.is_row())
        width_ = std::max(width_, std::min(line.profile.filled, usual_cells_));
    }
  }

  [[noreturn]] void fail_without_rows() {
    const auto most = std::ranges::max_element(
        lines_, {}, [](const SampleLine& line) { return line.profile.numbers; });
    if (most != lines_.end() && most->profile.numbers > 0) {
      format_.labels = most->profile.is_labelled() ? Labels::cells : Labels::none;
      format_.columns = most->profile.cells - (most->profile.is_labelled() ? 1 : 0);
      format_.dialect.decimal = options_.decimal.value_or(most->profile.commas > 0 ? ',' : '.');
      std::vector<double> values(format_.columns);
      parse_row(most->line(), format_, values);
    }
    fail(ErrorCode::corrupt,
         "it does not start with rows of numbers. If it is a table, give its --separator and "
         "--decimal");
  }

  /// word2vec starts with the numbers of rows and of columns.
  bool take_counts() {
    const std::size_t at = content_from(0);
    if (separator_ != ' ' || options_.header == false || options_.index == false ||
        lines_[at].profile.cells != 2 || at + 1 == lines_.size())
      return false;
    Cells cells(lines_[at].text, ' ');
    const auto rows = parse_count(cells.next().text);
    const auto columns = parse_count(cells.next().text);
    const Profile next = profile_of(lines_[at + 1].text, ' ', options_.decimal);
    // The words of a graph's embedding are numbers.
    if (!rows || !columns || *columns == 0 || *columns != next.cells - 1 ||
        !(next.is_labelled() || (*columns > 1 && has_fractions())))
      return false;
    layout_.promised_rows = rows;
    format_.labels = Labels::words;
    first_ = at + 1;
    width_ = usual_cells_ = next.cells;
    return true;
  }

  /// R leaves out the name of the column of labels.
  bool lacks_corner(const Profile& line) const {
    return line.filled > 0 && line.filled + 1 == width_ && line.cells < usual_cells_;
  }
  bool spans_table(const Profile& line) const {
    return line.filled >= width_ && line.filled <= usual_cells_;
  }

  void find_header() {
    const Profile& first_row = lines_[first_].profile;
    for (std::size_t at = content_from(0); at < first_; at = content_from(at + 1)) {
      const Profile& line = lines_[at].profile;
      const bool spans = spans_table(line);
      const bool is_numeric = spans ? line.has_fractions() || 2 * line.numeric >= line.filled
                                    : 2 * line.numeric > line.filled;
      if (spans && is_numeric && !options_.header) {
        fail_doubtful_header(lines_[at]);
      } else if (spans ? options_.header == false : is_numeric) {
        first_ = at;  // a damaged row, which is refused when it is parsed
        return;
      } else if (spans) {
        header_ = &lines_[at];
      } else if (lacks_corner(line) && options_.header != false &&
                 ((separator_ != ' ' && width_ > 2) || first_row.is_first_quoted ||
                  options_.index == true || options_.header == true ||
                  counted_rows(first_, 0) > 1)) {
        // Any title can have one cell, or one word fewer than the table has columns.
        if (!header_ || !spans_table(header_->profile)) header_ = &lines_[at];
      }
    }
    if (!header_ && is_first_row_a_header()) {
      header_ = &lines_[first_];
      do ++first_;
      while (first_ < lines_.size() &&
             (lines_[first_].is_comment || lines_[first_].profile.filled == 0));
      if (first_ == lines_.size())
        fail(ErrorCode::corrupt, "it has a header and no rows. Check --header");
    }
  }

  [[noreturn]] void fail_doubtful_header(const SampleLine& line) const {
    std::uint64_t column = 0;
    std::string_view word;
    for (Cells cells(line.text, separator_); !cells.done();) {
      word = cells.next().text;
      const bool is_label = ++column == 1 && is_labelled_;
      if (!is_label && !word.empty() && !parse_number(word, '.', Grouping::always) &&
          !parse_number(word, ',', Grouping::always))
        break;
    }
    fail(
        ErrorCode::corrupt,
        "line {}, column {}: {} is not a number. Correct it or, if the line names the columns, use "
        "--header yes",
        line.place.line, column, quote(abbreviate(word, 40)));
  }

  /// pandas names columns 0, 1, 2 and so on.
  bool is_first_row_a_header() const {
    const SampleLine& line = lines_[first_];
    const Profile& row = line.profile;
    const bool counts = row.first == "0" ? row.counts_from_1 : row.counts_from_0 && row.numbers > 1;
    if (options_.header) return *options_.header && (counts || !header_in_comment());
    if (content_from(first_ + 1) == lines_.size() ||
        row.filled < width_ - (row.first == "0" ? 1 : 0))
      return false;
    if (row.first_kind == Kind::empty && options_.index != false &&
        (is_labelled_ || (!row.has_fractions() && counted_rows(first_ + 1, 0) > 0)))
      return true;
    const bool is_only_word =
        row.is_labelled() && !is_labelled_ && !options_.index &&
        all_rows(first_ + 1, [](const Profile& each) { return !each.is_labelled(); });
    // Such as "name,2023,2024" above fractions.
    const bool is_only_whole =
        is_labelled_ && separator_ != ' ' && !row.has_fractions() &&
        all_rows(first_ + 1, [](const Profile& each) { return each.has_fractions(); });
    // Such as ",0.1,0.2" above rows that start with whole numbers.
    const auto is_numbered = [](const Profile& each) {
      return parse_count(each.first) && each.has_fractions();
    };
    const bool is_corner = row.first_kind == Kind::empty && options_.index != false &&
                           all_rows(first_ + 1, is_numbered);
    if (is_only_word || is_only_whole || is_corner ||
        (counts && (row.first == "0" || row.first_kind != Kind::number)))
      ask_for_header(line);
    return false;
  }

  bool has_index() const {
    if (options_.index) return *options_.index;
    if (width_ == 1) return false;
    bool is_doubtful = false;
    const bool counts = counted_rows(first_, 0) > 1 || counted_rows(first_, 1) > 2;
    if (is_labelled_) {
      // Such as "50%". pandas marks an index, of dates too, by leaving it unnamed.
      is_doubtful = all_rows(first_, [](const Profile& row) { return row.is_first_numeric; }) &&
                    !(header_ && header_->profile.first.empty());
      if (!is_doubtful) return true;
    } else if (!header_) {
      is_doubtful = (counts && has_fractions()) || all_rows(first_, [](const Profile& row) {
                      return row.first_kind == Kind::empty;
                    });
    } else if (lacks_corner(header_->profile)) {
      if (lines_[first_].profile.is_first_quoted) return true;
      is_doubtful = true;
    } else {
      const std::string corner = lower_case(header_->profile.first);
      const auto is_whole = [](const Profile& row) {
        return row.first.find_first_of(".,") == std::string::npos;
      };
      if (corner.empty() && all_rows(first_, is_whole)) return true;
      is_doubtful = corner.empty() || corner == "unnamed: 0" ||
                    (counts && (corner == "index" || corner == "id" || corner == "row"));
    }
    if (!is_doubtful) return false;
    ask(lines_[first_], "its first cell can name the row, or be a value",
        "--index yes or --index no");
  }

  void count_columns() {
    // A last column with a name and no values is NaN. With no name, it is a trailing separator.
    if (header_) width_ = std::max(width_, header_->profile.filled);
    const std::uint64_t labels = format_.labels == Labels::none ? 0 : 1;
    if (width_ <= labels) {
      fail(ErrorCode::invalid_argument,
           "it has no column beside the labels. Check --index and --separator");
    }
    format_.columns = width_ - labels;
    format_.ends_with_separator =
        all_rows(first_,
                 [&](const Profile& row) { return row.filled < width_ || row.cells > width_; }) &&
        usual_cells_ > width_;
    if (!header_) return;
    layout_.header = header_->text;
    layout_.cells_before_names = lacks_corner(header_->profile) ? 0 : labels;
  }

  void choose_decimal() {
    format_.dialect.is_decimal_given = options_.decimal.has_value();
    format_.dialect.decimal = options_.decimal.value_or('.');
    if (options_.decimal) return;
    std::uint64_t points = 0;
    std::uint64_t commas = 0;
    const SampleLine* doubtful = nullptr;
    for (const SampleLine& line : lines_.subspan(first_)) {
      points += line.profile.points;
      commas += line.profile.commas;
      // Semicolons are the custom where a point groups thousands.
      if (!doubtful &&
          line.profile.doubtful.find_first_of(separator_ == ';' ? ".," : ",") != std::string::npos)
        doubtful = &line;
    }
    if (commas > points) format_.dialect.decimal = ',';
    if (points + commas > 0 || !doubtful) return;
    ask(*doubtful,
        fmt::format("the mark in {} can be decimal, or group thousands",
                    quote(doubtful->profile.doubtful)),
        "--decimal point or --decimal comma");
  }

  void check_tabs() const {
    const auto has_gap = [&](const SampleLine& line) {
      return !line.profile.is_row() || trimmed(line.text).find("\t\t") != std::string::npos;
    };
    if (separator_ == '\t' && !sample_.is_separator_given && !header_ &&
        std::ranges::all_of(lines_.subspan(first_), has_gap)) {
      ask(lines_[first_], "its tabs can enclose an empty cell, or align the columns",
          "--separator tab or --separator space");
    }
  }

  /// Rows with no number, below a header, and rows whose labels start like comments.
  void include_earlier_rows() {
    for (; first_ > 0 && &lines_[first_ - 1] != header_ && !layout_.promised_rows; --first_) {
      const SampleLine& line = lines_[first_ - 1];
      const bool is_row = line.is_comment
                              ? kind_of(line.line(), format_) == LineKind::row
                              : header_ && line.profile.cells >= width_ &&
                                    line.profile.filled <= format_.cells() - format_.columns;
      if (!is_row) break;
    }
  }

  /// numpy.savetxt writes its header as a comment.
  std::optional<std::string> header_in_comment() const {
    if (first_ == 0 || !lines_[first_ - 1].is_comment) return std::nullopt;
    const std::string_view text = trimmed(lines_[first_ - 1].text).substr(1);
    const Profile names = profile_of(text, separator_, options_.decimal);
    if (!spans_table(names) || names.numeric > 0) return std::nullopt;
    return std::string(text);
  }

  void take_header_from_comment() {
    // Any remark can have as many words as the table has columns.
    if (!options_.header.value_or(separator_ != ' ' && width_ > 1)) return;
    layout_.header = header_in_comment();
    if (!layout_.header) return;
    header_ = &lines_[first_ - 1];
    layout_.cells_before_names = format_.cells() - format_.columns;
  }

  const Sample& sample_;
  Lines lines_;
  const TextOptions& options_;
  char separator_;
  /// The commonest number of cells in a row, and that without those that are always empty.
  std::uint64_t usual_cells_ = 0;
  std::uint64_t width_ = 0;
  /// Whether most rows start with a word.
  bool is_labelled_ = false;
  std::size_t first_ = 0;
  const SampleLine* header_ = nullptr;
  RowFormat format_;
  Layout layout_;
};

}  // namespace

Layout find_layout(const Sample& sample, const TextOptions& options) {
  Layout layout = LayoutFinder(sample, options).find();
  std::vector<double> values(layout.format.columns);
  for (const SampleLine& line : sample.lines) {
    if (line.place.offset >= layout.start.offset &&
        kind_of(line.line(), layout.format) == LineKind::row)
      parse_row(line.line(), layout.format, values);
  }
  return layout;
}

}  // namespace tensorkeep::text
