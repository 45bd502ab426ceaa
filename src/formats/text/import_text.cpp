#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/safetensors/impostors.hpp"
#include "formats/format.hpp"
#include "formats/text/encoding.hpp"
#include "formats/text/sample.hpp"
#include "formats/text/table.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t probed_bytes = 32 * kib;

bool is_text(std::string_view start) {
  const auto is_control = [](unsigned char each) {
    return each < ' ' && each != '\t' && each != '\n' && each != '\r' && each != '\x1A';
  };
  return text::is_utf16(start) || std::ranges::none_of(start, is_control);
}

/// Whether it is mostly rows of numbers. Settings have a name and one number on each line, so such
/// rows do not count. In a file that `is_named` as a table, any number will do.
bool looks_like_table(const text::Sample& sample, bool is_named) {
  std::uint64_t numbers = 0;
  std::uint64_t rows = 0;
  std::uint64_t others = 0;
  for (const text::SampleLine& line : sample.lines) {
    const text::Profile& row = line.profile;
    numbers += row.numbers + (row.is_row() ? 1 : 0);
    const bool is_setting = row.is_labelled() && (row.numbers < 2 || row.first.ends_with(':') ||
                                                  row.first.find('=') != std::string::npos);
    if (row.filled > 0) ++(row.is_row() && !is_setting ? rows : others);
  }
  // A title and a header can outnumber the rows of a small table, but then rows end it.
  const bool ends_with_row = rows > 0 && sample.lines.back().profile.is_row();
  if (is_named) return numbers > 0;
  return rows > 2 * others || (ends_with_row && others <= std::min<std::uint64_t>(rows + 1, 5));
}

bool starts_like_table(const Source& file, bool is_named) {
  std::string start = peek(file, 0, probed_bytes);
  if (!is_text(start) || describe_impostor(start)) return false;
  if (const std::size_t end = start.find_last_of(",;| \t\r\n");
      start.size() < file.size() && end != std::string::npos)
    start.resize(text::is_utf16(start) ? round_down(end, 2)
                                       : end);  // so as to cut no number, and no unit of UTF-16
  const auto source = text::decoded(memory_source(Bytes::of(std::move(start))));
  return looks_like_table(text::take_sample(*source, {}), is_named);
}

bool is_named_as_table(std::string_view name) {
  return name.ends_with(".csv") || name.ends_with(".tsv") || name.ends_with(".vec");
}

/// By a name in lower case. A tokenizer's lists can be all digits.
bool may_be_table(std::string_view name) {
  return !name.starts_with('.') && name != "vocab.txt" && name != "merges.txt" &&
         (is_named_as_table(name) || name.ends_with(".txt"));
}

void check_options(const TextOptions& options) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',')
    fail(ErrorCode::invalid_argument, "the decimal mark must be a point or a comma");
  constexpr std::string_view separators = ",;\t |:!$&*/=@\\^_~";
  if (options.separator && separators.find(*options.separator) == std::string_view::npos) {
    fail(ErrorCode::invalid_argument, "{} cannot separate numbers. Use a mark such as , ; or |",
         quote(std::string(1, *options.separator)));
  }
}

void check_is_text(const Source& file) {
  const std::string start = peek(file, 0, 512);
  if (const auto impostor = describe_impostor(start)) fail(ErrorCode::corrupt, "{}", *impostor);
  if (!is_text(start)) {
    fail(ErrorCode::corrupt,
         "it is binary. Save the table as text, in UTF-8 or in UTF-16 with a byte order mark");
  }
}

bool probe(const Probe& file) {
  return is_text(file.start) && starts_like_table(*file.source, false);
}

void import_file(const SourcePtr& source, Collector& out) {
  check_options(out.options().text);
  check_is_text(*source);
  text::TableImporter(out).add(source, "tensor");
}

bool probe_folder(const Folder& folder, const Listing& listing) {
  return std::ranges::any_of(listing, [&](const FolderEntry& entry) {
    const std::string name = lower_case(entry.name);
    if (entry.is_folder || entry.size == 0 || !may_be_table(name)) return false;
    try {
      return starts_like_table(*folder.open(entry.name), is_named_as_table(name));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      return false;  // it must not keep the model beside it from opening
    }
  });
}

void import_folder(const Listing& listing, Collector& out) {
  const TextOptions& options = out.options().text;
  check_options(options);
  text::TableImporter tables(out);
  for (const FolderEntry& entry : listing) {
    const std::string name = lower_case(entry.name);
    if (entry.is_folder || !may_be_table(name)) continue;
    const SourcePtr file = out.folder().open(entry.name);
    with_file(file->name(), [&] {
      const std::string start = peek(*file, 0, 512);
      // What should have been a table, such as a Git LFS pointer, is an error.
      if (is_named_as_table(name) || start.starts_with("version https://git-lfs"))
        check_is_text(*file);
      if (is_text(start) && looks_like_table(text::take_sample(*text::decoded(file), options),
                                             is_named_as_table(name))) {
        tables.add(out.open_beside(entry.name), entry.name.substr(0, entry.name.rfind('.')));
      } else {
        out.skip(entry.name, "it is no table of numbers");
      }
    });
  }
  if (out.files().empty()) {
    fail(
        ErrorCode::not_found,
        "the folder holds no table of numbers that these options can read. Check the separator and "
        "the decimal mark, or name one file");
  }
}

}  // namespace

extern const Format text_format{"text",
                                "tables of numbers, word2vec and GloVe",
                                ".csv .tsv .txt .vec",
                                probe,
                                import_file,
                                probe_folder,
                                import_folder};

}  // namespace tensorkeep
