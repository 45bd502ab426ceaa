#include "formats/text/table.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/text/encoding.hpp"
#include "formats/text/layout.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::text {
namespace {

/// A JSON array of strings for the metadata. It gives up when a header has no room for it.
class NameList {
 public:
  explicit NameList(std::uint64_t room) : room_(room) {}

  void add(std::string_view name) {
    if (bytes_ > room_) return;
    const std::size_t before = json_.size();
    json_ += json_.empty() ? '[' : ',';
    append_json_string(json_, as_utf8(name));
    // The header escapes it again.
    for (const char each : std::string_view(json_).substr(before))
      bytes_ += each == '"' || each == '\\' ? 2 : 1;
  }

  void store(const std::string& key, std::uint64_t& room, Collector& out) && {
    if (bytes_ > room) {
      out.refuse(key,
                 "these names do not fit in the 100 MB of a safetensors header. Split the table");
    } else if (!json_.empty()) {
      room -= bytes_;
      out.add_metadata(key, json_ += ']');
    }
  }

 private:
  std::string json_;
  std::uint64_t room_;
  std::uint64_t bytes_ = 0;
};

/// Whole rows, which are parsed together.
struct Block {
  Place start;
  std::uint64_t exclusive_end = 0;
  std::uint64_t rows = 0;
};

struct RowIndex {
  std::vector<Block> blocks;
  std::uint64_t rows = 0;
  /// Rows of only separators at the end, as spreadsheets leave them. No block has them.
  std::uint64_t empty_rows = 0;
};

/// Other formats say in comments that their rows are not those of one matrix.
void check_comment(const Line& line, bool is_below_rows) {
  const auto starts = [&](std::string_view start) { return line.text.starts_with(start); };
  if (starts("%%MatrixMarket") || starts("# ndims: ") || starts("# nnz: ") ||
      (is_below_rows && starts("# name: "))) {
    fail(ErrorCode::unsupported,
         "line {} ({}) shows that it is not one plain matrix. Save it as a MAT file, or each "
         "matrix as a table of its own",
         line.place.line, quote(abbreviate(line.text, 40)));
  }
}

RowIndex index_rows(const Source& source, const Layout& layout, NameList& labels) {
  const RowFormat& format = layout.format;
  // Each read looks at every block, so a large file has larger ones.
  const std::uint64_t block_bytes = std::clamp(source.size() / 1024, 128 * kib, 4 * mib);
  RowIndex index;
  Block block{layout.start};
  LineReader reader(source, format.dialect, layout.start, source.size());
  while (const std::optional<Line> line = reader.next()) {
    const LineKind kind = kind_of(*line, format);
    if (kind == LineKind::ignored) check_comment(*line, true);
    if (kind == LineKind::empty_row) ++index.empty_rows;
    if (kind != LineKind::row) continue;
    if (line->text.size() + 1 < format.columns) {
      // It is too short, and to refuse it now keeps the values in proportion to the text.
      std::vector<double> values(format.columns);
      parse_row(*line, format, values);
    }
    if (format.labels != Labels::none) labels.add(label_of(*line, format));
    block.rows += 1 + std::exchange(index.empty_rows, 0);
    block.exclusive_end = reader.place().offset;
    if (block.exclusive_end - block.start.offset >= block_bytes)
      index.blocks.push_back(std::exchange(block, {reader.place()}));
  }
  if (block.rows > 0) index.blocks.push_back(block);
  for (const Block& each : index.blocks) index.rows += each.rows;
  return index;
}

void parse_block(const Source& source, const RowFormat& format, const Block& block,
                 std::span<double> out) {
  LineReader reader(source, format.dialect, block.start, block.exclusive_end);
  for (; !out.empty(); out = out.subspan(format.columns)) {
    std::optional<Line> line = reader.next();
    while (line && kind_of(*line, format) == LineKind::ignored) line = reader.next();
    if (!line) fail(ErrorCode::unavailable, "it changed after it was opened. Open it again");
    parse_row(*line, format, out.first(format.columns));
  }
}

Tensor table_tensor(const SourcePtr& source, const RowFormat& format, const RowIndex& index,
                    const std::shared_ptr<DecodeCache>& cache) {
  const auto shape_of = [&](std::uint64_t rows, std::uint64_t columns) {
    return format.columns == 1 ? Shape{rows} : Shape{rows, columns};
  };
  std::vector<Piece> pieces;
  std::uint64_t row = 0;
  for (const Block& block : index.blocks) {
    const auto fill = [source, format, block](std::span<std::byte> out) {
      const std::span values(reinterpret_cast<double*>(out.data()), out.size() / sizeof(double));
      with_file(source->name(), [&] { parse_block(*source, format, block, values); });
    };
    pieces.push_back(
        {shape_of(std::exchange(row, row + block.rows), 0),
         filled_tensor({DType::f64, shape_of(block.rows, format.columns)}, cache, fill)});
  }
  return assemble({DType::f64, shape_of(index.rows, format.columns)}, std::move(pieces));
}

NameList column_names(const Layout& layout, std::uint64_t room) {
  NameList names(room);
  if (!layout.header) return names;
  Cells cells(*layout.header, layout.format.dialect.separator);
  if (layout.cells_before_names > 0) cells.next();
  // R's header, with --index no, has no name for the first column.
  if (profile_of(*layout.header, layout.format.dialect.separator, {}).cells < layout.format.columns)
    names.add("");
  for (std::uint64_t at = 0; at < layout.format.columns && !cells.done(); ++at)
    names.add(cells.next().unescaped());
  return names;
}

}  // namespace

void TableImporter::add(const SourcePtr& file, const std::string& name) {
  const SourcePtr source = decoded(file);
  const TextOptions& options = out_.options().text;
  const Sample sample = take_sample(*source, options);
  for (const SampleLine& line : sample.lines) check_comment(line.line(), false);
  const Layout layout = find_layout(sample, options);
  NameList labels(metadata_room_);
  const RowIndex index = index_rows(*source, layout, labels);
  if (layout.promised_rows.value_or(index.rows) != index.rows) {
    fail(ErrorCode::corrupt,
         "its first line promises {} vectors, and it has {}. If it is cut off, get it again",
         with_commas(*layout.promised_rows), with_commas(index.rows));
  }
  const NamedTensor* added =
      out_.add(name, [&] { return table_tensor(source, layout.format, index, out_.cache()); });
  const std::string key = added ? added->name : name;

  std::move(labels).store(key + (layout.format.labels == Labels::words ? ".words" : ".rows"),
                          metadata_room_, out_);
  column_names(layout, metadata_room_).store(key + ".columns", metadata_room_, out_);
  NameList title(metadata_room_);
  for (const SampleLine& line : layout.preamble) {
    if (line.is_comment || line.profile.filled > 0) title.add(line.text);
    if (line.is_comment || trimmed(line.text).empty()) continue;
    out_.skip(
        fmt::format("{}, line {}", key, line.place.line),
        fmt::format("{} is above the table, and is no row", quote(abbreviate(line.text, 40))));
  }
  std::move(title).store(key + ".title", metadata_room_, out_);
  if (layout.format.ends_with_separator && !layout.header)
    out_.skip(key + ", at the right", "a separator ends each row, and starts no column");
  if (index.empty_rows > 0) {
    out_.skip(key + ", at the end",
              fmt::format("lines of only separators ({}) are below the table, and are no rows",
                          with_commas(index.empty_rows)));
  }
}

}  // namespace tensorkeep::text
