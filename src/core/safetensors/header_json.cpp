// In a build that is not optimised, its checks use memory that they may not have got.
#define SIMDJSON_DEVELOPMENT_CHECKS 0
#include <simdjson.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <optional>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "core/digests/crc.hpp"
#include "core/safetensors/header_tables.hpp"

namespace tensorkeep {
namespace {

namespace json = simdjson::ondemand;
using Stretch = HeaderTables::Stretch;
using TensorRow = HeaderTables::TensorRow;

constexpr std::size_t json_padding = simdjson::SIMDJSON_PADDING;
constexpr std::uint64_t piece_bytes = is_fuzzing ? 128 : 128 * kib;

// The reference's limit, counting the header itself.
constexpr int deepest_nesting = 127;
// `"":["U8",[],[0,0]],`
constexpr std::size_t shortest_entry = 19;

[[noreturn]] void reject(std::string_view cause) {
  throw make_error(ErrorCode::corrupt, "the header is malformed: {}", cause)
      .known_as("invalid JSON in header");
}

[[noreturn]] void reject(simdjson::error_code status, std::string_view expectation) {
  if (status == simdjson::MEMALLOC) throw std::bad_alloc();
  if (status == simdjson::UTF8_ERROR) {
    throw Error(ErrorCode::corrupt, "the header is not UTF-8").known_as("invalid UTF-8 in header");
  }
  reject(expectation);
}

constexpr const char* bad_syntax = "it is not valid JSON";
constexpr const char* bad_string = "a string has an invalid escape";

template <class T>
T expect(simdjson::simdjson_result<T> result, const char* expectation = bad_syntax) {
  T value{};
  if (const auto status = std::move(result).get(value)) reject(status, expectation);
  return value;
}

/// Reads a document's strings, which stay valid as long as this and the text do. simdjson 3.0 does
/// not check that it got the memory for its own unescaping, so that is never used.
class Strings {
 public:
  Strings(const json::parser& parser, std::size_t json_bytes)
      : parser_(parser),
        memory_(allocate(json_bytes + json_padding)),
        next_(reinterpret_cast<std::uint8_t*>(memory_.span.data())) {}

  std::string_view text_of(json::raw_json_string string) {
    // Most have no escape, and are used where they lie.
    const std::size_t length = std::strcspn(string.raw(), "\"\\");
    if (string.raw()[length] == '"') return {string.raw(), length};
    return expect(parser_.unescape(string, next_), bad_string);
  }

  template <class Visit>
  void for_each_field(json::object object, const Visit& visit) {
    for (auto result : object) {
      json::field field = expect(std::move(result));
      const std::string_view key = text_of(field.key());
      visit(key, field.value());
    }
  }

 private:
  const json::parser& parser_;
  Buffer memory_;
  std::uint8_t* next_;
};

bool is_null(json::value& value) {
  if (expect(value.type()) != json::json_type::null) return false;
  // Some releases of simdjson look no further than the first letter.
  std::string_view token = value.raw_json_token();
  token = token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
  if (token != "null") reject(bad_syntax);
  return true;
}

/// On-Demand does not check what it skips, so every ignored value is read.
void check_ignored(Strings& strings, json::value& value, int depth) {
  const json::json_type type = expect(value.type());
  if (type == json::json_type::object || type == json::json_type::array) {
    if (depth > deepest_nesting) reject("it is nested more than 127 levels deep");
  }
  if (type == json::json_type::object) {
    strings.for_each_field(expect(value.get_object()), [&](std::string_view, json::value& item) {
      check_ignored(strings, item, depth + 1);
    });
  } else if (type == json::json_type::array) {
    for (auto result : expect(value.get_array())) {
      json::value item = expect(result);
      check_ignored(strings, item, depth + 1);
    }
  } else if (type == json::json_type::string) {
    strings.text_of(expect(value.get_raw_json_string()));
  } else if (type == json::json_type::number) {
    expect(value.get_double(), "a number is invalid or too large");
  } else if (!is_null(value)) {
    expect(value.get_bool());
  }
}

template <class T>
void reserve_untouched(std::vector<T>& table, std::size_t count) {
  table.reserve(count);
  advise_huge_pages({reinterpret_cast<std::byte*>(table.data()), count * sizeof(T)});
}

class HeaderParser {
 public:
  explicit HeaderParser(std::size_t json_bytes) : strings_(parser_, json_bytes) {
    // Upper bounds, so nothing is copied to grow. Pages never touched cost no memory.
    reserve_untouched(tables_.strings, json_bytes);
    reserve_untouched(tables_.dimensions, json_bytes / 2);
    reserve_untouched(tables_.tensors, json_bytes / shortest_entry + 1);
  }

  /// Adds the members of one JSON object.
  void parse(std::string_view text) {
    const char* const form = "it must be one JSON object";
    // Newer releases of simdjson would skip a byte order mark.
    if (text.starts_with("\xEF\xBB\xBF")) reject("it starts with a byte order mark");
    json::document document;
    const auto status =
        parser_.iterate(text.data(), text.size(), text.size() + json_padding).get(document);
    if (status != simdjson::SUCCESS) {
      // Whatever simdjson met first, the reference reports bad UTF-8 before bad JSON.
      reject(simdjson::validate_utf8(text.data(), text.size()) ? status : simdjson::UTF8_ERROR,
             bad_syntax);
    }
    parse_members(expect(document.get_object(), form));
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS) reject(form);
  }

  HeaderTables tables() && { return std::move(tables_); }

 private:
  void parse_members(json::object header) {
    strings_.for_each_field(header, [&](std::string_view name, json::value& value) {
      if (name != metadata_key) {
        with_tensor(name, [&] { parse_tensor(name, value); });
      } else if (std::exchange(seen_metadata_, true)) {
        reject("duplicate field `__metadata__`");
      } else if (!is_null(value)) {
        parse_metadata(value);
      }
    });
  }

  Stretch keep(std::string_view text) {
    const Stretch stretch{static_cast<std::uint32_t>(tables_.strings.size()),
                          static_cast<std::uint32_t>(text.size())};
    tables_.strings.insert(tables_.strings.end(), text.begin(), text.end());
    return stretch;
  }

  void parse_metadata(json::value& value) {
    tables_.has_metadata = true;
    strings_.for_each_field(
        expect(value.get_object(), "`__metadata__` must be an object or null"),
        [&](std::string_view key, json::value& item) {
          json::raw_json_string text;
          if (item.get_raw_json_string().get(text) != simdjson::SUCCESS) {
            reject(fmt::format("the metadata value of {} must be a string", quote(key)));
          }
          tables_.metadata.push_back({keep(key), keep(strings_.text_of(text))});
        });
  }

  void parse_tensor(std::string_view name, json::value& value) {
    TensorRow row{.name = keep(name)};
    if (expect(value.type()) == json::json_type::array) {
      parse_positional(value, row);
    } else {
      parse_fields(value, row);
    }
    tables_.tensors.push_back(row);
  }

  void parse_fields(json::value& value, TensorRow& row) {
    bool has_dtype = false;
    bool has_shape = false;
    bool has_offsets = false;
    const auto once = [](bool& seen, std::string_view key) {
      if (std::exchange(seen, true)) reject(fmt::format("duplicate field `{}`", key));
    };
    const char* const form = "an entry must be an object with dtype, shape and data_offsets";
    for (auto result : expect(value.get_object(), form)) {
      json::field field = expect(std::move(result));
      const std::string_view key = field_name(field);
      if (key == "dtype") {
        once(has_dtype, key);
        row.dtype = parse_dtype_value(field.value());
      } else if (key == "shape") {
        once(has_shape, key);
        row.shape = parse_shape(field.value());
      } else if (key == "data_offsets") {
        once(has_offsets, key);
        parse_offsets(field.value(), row);
      } else {
        check_ignored(strings_, field.value(), 3);
      }
    }
    if (!has_dtype) reject("missing field `dtype`");
    if (!has_shape) reject("missing field `shape`");
    if (!has_offsets) reject("missing field `data_offsets`");
  }

  /// The usual spellings are compared in place, which spares a search for the end of three keys a
  /// tensor.
  std::string_view field_name(json::field& field) {
    const std::string_view raw(field.key().raw(), 13);  // within the padding
    if (raw.starts_with("dtype\"")) return "dtype";
    if (raw.starts_with("shape\"")) return "shape";
    if (raw.starts_with("data_offsets\"")) return "data_offsets";
    return strings_.text_of(field.key());
  }

  void parse_positional(json::value& value, TensorRow& row) {
    const char* const form = "an entry written as an array has exactly three items";
    int count = 0;
    for (auto result : expect(value.get_array())) {
      json::value item = expect(result);
      if (count == 0) row.dtype = parse_dtype_value(item);
      if (count == 1) row.shape = parse_shape(item);
      if (count == 2) parse_offsets(item, row);
      if (++count > 3) reject(form);
    }
    if (count != 3) reject(form);
  }

  DType parse_dtype_value(json::value& value) {
    const char* const form = "dtype must be a name such as \"F32\"";
    std::string_view name;
    if (expect(value.type()) == json::json_type::object) {  // {"F32": null}
      int count = 0;
      strings_.for_each_field(expect(value.get_object()),
                              [&](std::string_view key, json::value& item) {
                                if (++count > 1 || !is_null(item)) reject(form);
                                name = key;
                              });
    } else {
      name = strings_.text_of(expect(value.get_raw_json_string(), form));
    }
    const auto dtype = parse_dtype(name);
    if (!dtype) reject(fmt::format("unknown variant `{}` for its dtype", abbreviate(name)));
    return *dtype;
  }

  Stretch parse_shape(json::value& value) {
    const char* const form = "shape must be an array of unsigned 64-bit integers";
    const std::size_t first = tables_.dimensions.size();
    for (auto item : expect(value.get_array(), form)) {
      tables_.dimensions.push_back(expect(item.get_uint64(), form));
    }
    return {static_cast<std::uint32_t>(first),
            static_cast<std::uint32_t>(tables_.dimensions.size() - first)};
  }

  static void parse_offsets(json::value& value, TensorRow& row) {
    const char* const form = "data_offsets must be two unsigned 64-bit integers";
    int count = 0;
    for (auto item : expect(value.get_array(), form)) {
      (count == 0 ? row.begin : row.end) = expect(item.get_uint64(), form);
      if (++count > 2) reject(form);
    }
    if (count != 2) reject(form);
  }

  json::parser parser_;
  Strings strings_;
  HeaderTables tables_;
  bool seen_metadata_ = false;
};

/// A copy, even from memory: the text cannot change between being checked and being used.
std::span<char> read_padded(const Source& source, Range range, std::span<std::byte> room) {
  source.read_at(range.offset, room.first(range.size));
  std::ranges::fill(room.subspan(range.size, json_padding), std::byte{' '});
  return {reinterpret_cast<char*>(room.data()), range.size};
}

/// Cuts at commas that seem to part two tensors, and parses each piece as an object, in memory that
/// stays in the core's cache. A cut anywhere else leaves a piece that is not JSON.
std::optional<HeaderTables> try_parse_in_pieces(const Source& source, Range header) {
  constexpr std::string_view between_tensors = R"(]},")";
  HeaderParser parser(header.size);
  const Buffer room = allocate(piece_bytes + json_padding);
  for (std::uint64_t at = 0;;) {
    const Range range{header.offset + at, std::min(piece_bytes, header.size - at)};
    const std::span<char> piece = read_padded(source, range, room.span);
    std::string_view text(piece.data(), piece.size());
    if (at > 0) piece[0] = '{';
    const bool is_last = at + piece.size() == header.size;
    if (!is_last) {
      const std::size_t found = text.rfind(between_tensors);
      if (found == std::string_view::npos) return std::nullopt;
      const std::size_t comma = found + between_tensors.find(',');
      piece[comma] = '}';
      text = text.substr(0, comma + 1);
      at += comma;
    }
    try {
      parser.parse(text);
    } catch (const Error&) {
      return std::nullopt;
    }
    if (is_last) return std::move(parser).tables();
  }
}

}  // namespace

HeaderTables parse_header_json(const Source& source, Range header) {
  if (header.size > piece_bytes && source.depth(header) == 0) {
    if (auto tables = try_parse_in_pieces(source, header)) return std::move(*tables);
  }
  const Buffer room = allocate(header.size + json_padding);
  const std::span<char> text = read_padded(source, header, room.span);
  HeaderParser parser(header.size);
  parser.parse({text.data(), text.size()});
  return std::move(parser).tables();
}

}  // namespace tensorkeep
