#include "formats/flax/tree.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/msgpack.hpp"
#include "formats/flax/element_type.hpp"
#include "formats/numbers.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

using Kind = MsgpackHead::Kind;

// Types of extensions. Only Orbax writes tuples.
constexpr std::int8_t array_type = 1;
constexpr std::int8_t complex_type = 2;
constexpr std::int8_t scalar_type = 3;
constexpr std::int8_t tuple_type = 4;

constexpr std::string_view chunked_marker = "__msgpack_chunked_array__";
constexpr std::uint64_t max_text_bytes = 4 * kib;
constexpr unsigned values_to_probe = 1000;

struct StoredArray {
  Shape shape;
  std::string dtype;
  Range bytes;
};

[[noreturn]] void fail_at(const Cursor& cursor, std::string_view expected) {
  fail_damaged("{} should end at offset {}", expected, with_commas(cursor.position()));
}

/// The number in the next head, which must be of that kind.
std::uint64_t expect(Cursor& cursor, Kind kind, std::string_view what) {
  const MsgpackHead head = read_msgpack_head(cursor);
  if (head.kind != kind) fail_at(cursor, what);
  return head.number;
}

/// Long text is cut.
std::string take_text(Cursor& cursor, std::uint64_t size) {
  std::string text(cursor.take(std::min(size, max_text_bytes)));
  cursor.skip(size - text.size());
  return text;
}

std::string read_key(Cursor& cursor) {
  const MsgpackHead head = read_msgpack_head(cursor);
  switch (head.kind) {
    case Kind::text:
    case Kind::binary:
      return take_text(cursor, head.number);
    case Kind::natural:
      return std::to_string(head.number);
    case Kind::negative:
      return fmt::format("-{}", head.number);
    case Kind::boolean:
      return head.number != 0 ? "True" : "False";
    case Kind::nil:
      return "None";
    default:
      fail_at(cursor, "a key that is text or a whole number");
  }
}

/// The payload of an extension: a shape, the name of a dtype, and row-major bytes.
StoredArray read_array(Cursor& cursor, std::uint64_t size) {
  const std::uint64_t end = cursor.position() + size;
  if (expect(cursor, Kind::array, "the start of an array") != 3)
    fail_at(cursor, "the start of an array");
  const std::uint64_t rank = expect(cursor, Kind::array, "the rank of an array");
  check_limit(Limit::rank, rank);
  StoredArray array{Shape(rank)};
  for (std::uint64_t& each : array.shape) each = expect(cursor, Kind::natural, "a dimension");
  array.dtype = take_text(cursor, expect(cursor, Kind::text, "the start of a dtype"));
  array.bytes = cursor.skip(expect(cursor, Kind::binary, "the size of an array"));
  if (cursor.position() != end) fail_at(cursor, "the array");
  return array;
}

/// A tuple as Flax writes it: a map from "0", "1" and so on.
template <class Read>
auto read_numbered(Cursor& cursor, const Read& read) {
  std::map<std::uint64_t, decltype(read())> found;
  const std::uint64_t count = expect(cursor, Kind::map, "the start of a tuple");
  while (found.size() < count) {
    const auto index = parse_count(read_key(cursor));
    if (!index || *index >= count || found.contains(*index))
      fail_at(cursor, "the next position in a tuple");
    found.emplace(*index, read());
  }
  std::vector<decltype(read())> values;
  values.reserve(count);
  for (auto& [index, value] : found) values.push_back(std::move(value));
  return values;
}

bool is_text_dtype(std::string_view name) {
  return name.starts_with("str") || name.starts_with("bytes");
}

class TreeReader {
 public:
  TreeReader(const SourcePtr& source, std::string root, Collector& out,
             const PlaceholderVisitor& visit_placeholder)
      : cursor_(source), path_(std::move(root)), out_(out), visit_placeholder_(visit_placeholder) {}

  void read_file() {
    try {
      read_value(0);
    } catch (Error& error) {
      if (!path_.empty()) error.in_tensor(path_);
      throw;
    }
    if (cursor_.remaining() > 0) {
      fail_damaged("{} bytes follow its end at offset {}", with_commas(cursor_.remaining()),
                   with_commas(cursor_.position()));
    }
  }

 private:
  void read_value(unsigned depth) {
    check_limit(Limit::nesting, depth);
    const MsgpackHead head = read_msgpack_head(cursor_);
    switch (head.kind) {
      case Kind::map:
        for (std::uint64_t at = 0; at < head.number; ++at) {
          const std::string key = read_key(cursor_);
          if (key != chunked_marker) {
            read_child(key, depth);
            continue;
          }
          if (at != 0 || head.number != 3) fail_at(cursor_, "an ordinary key");
          return read_chunked();
        }
        return;
      case Kind::array:
        for (std::uint64_t at = 0; at < head.number; ++at) read_child(std::to_string(at), depth);
        return;
      case Kind::extension:
        return read_extension(head, depth);
      case Kind::text:
        return list_text(take_text(cursor_, head.number));
      case Kind::binary:
        cursor_.skip(head.number);
        return out_.skip(path_, "bytes");
      case Kind::nil:
        return out_.skip(path_, "None");
      default:
        return out_.skip(path_, "a Python number");
    }
  }

  void read_child(std::string_view key, unsigned depth) {
    const std::size_t size = path_.size();
    path_.append(size > 0 ? "." : "").append(key);
    read_value(depth + 1);
    path_.resize(size);
  }

  void read_extension(const MsgpackHead& head, unsigned depth) {
    if (head.extension_type == array_type || head.extension_type == scalar_type) {
      const StoredArray array = read_array(cursor_, head.number);
      return add(array.shape, {array});
    }
    if (head.extension_type == tuple_type) {
      const std::uint64_t end = cursor_.position() + head.number;
      read_value(depth + 1);
      if (cursor_.position() != end) fail_at(cursor_, "the tuple");
      return;
    }
    cursor_.skip(head.number);
    if (head.extension_type == complex_type) return out_.skip(path_, "a Python number");
    out_.refuse(path_, fmt::format("it is of the MessagePack extension {}, which is not Flax's. "
                                   "Save it as an array",
                                   int{head.extension_type}));
  }

  void list_text(const std::string& text) {
    if (text.starts_with("PLACEHOLDER://") || text.starts_with("AGGREGATED://"))
      return visit_placeholder_(path_, text.substr(text.find("//") + 2));
    // The marks of Flax's checkpoints from several processes, and of T5X's.
    if (text.starts_with("//GDAPlaceholder:") || (text == "zarr" && path_.ends_with(".driver"))) {
      return out_.refuse(path_,
                         "its values are in a folder of zarr arrays, not in this file. Open that "
                         "folder");
    }
    out_.skip(path_, "text");
  }

  /// An array of over 1 GiB is flattened and cut up.
  void read_chunked() {
    expect(cursor_, Kind::boolean, "the mark of a chunked array");
    std::optional<Shape> shape;
    std::vector<StoredArray> chunks;
    for (int field = 0; field < 2; ++field) {
      const std::string key = read_key(cursor_);
      if (key == "shape") {
        shape = read_numbered(cursor_, [&] { return expect(cursor_, Kind::natural, "a size"); });
      } else if (key == "chunks") {
        chunks = read_numbered(cursor_, [&] {
          return read_array(cursor_, expect(cursor_, Kind::extension, "the start of a chunk"));
        });
      } else {
        fail_at(cursor_, "a key of a chunked array");
      }
    }
    const auto differs = [&](const StoredArray& each) { return each.dtype != chunks[0].dtype; };
    if (shape) check_limit(Limit::rank, shape->size());
    if (!shape || chunks.empty() || std::ranges::any_of(chunks, differs))
      fail_at(cursor_, "an array with a shape, and chunks of one dtype,");
    add(*shape, chunks);
  }

  void add(const Shape& shape, const std::vector<StoredArray>& chunks) {
    if (is_text_dtype(chunks[0].dtype)) return out_.skip(path_, "an array of text");
    out_.add(path_, [&] {
      const ElementType element(chunks[0].dtype);
      std::vector<Piece> pieces;
      std::uint64_t total = 0;
      for (const StoredArray& chunk : chunks) {
        const auto [offset, size] = chunk.bytes;
        const Tensor bytes = stored_tensor({DType::u8, {size}}, cursor_.source(), offset);
        const std::uint64_t count = element_count(chunk.shape);
        pieces.push_back({{total}, shaped(bytes, {element.dtype(), {count}})});
        total += count;
      }
      const Tensor flat = assemble({element.dtype(), {total}}, std::move(pieces));
      return element.values_of(shaped(flat, {element.dtype(), shape}));
    });
  }

  Cursor cursor_;
  std::string path_;
  Collector& out_;
  const PlaceholderVisitor& visit_placeholder_;
};

bool starts_with_a_name(Cursor cursor) {
  const MsgpackHead top = read_msgpack_head(cursor);
  if (top.kind != Kind::map || top.number == 0) return false;
  const MsgpackHead key = read_msgpack_head(cursor);
  if (key.kind != Kind::text || key.number == 0) return false;
  return std::ranges::all_of(take_text(cursor, key.number),
                             [](char each) { return each >= ' ' && each <= '~'; });
}

bool has_an_early_array(Cursor cursor) {
  std::uint64_t pending = 1;
  for (unsigned seen = 0; pending > 0 && seen < values_to_probe; ++seen, --pending) {
    const MsgpackHead head = read_msgpack_head(cursor);
    if (head.extension_type == array_type || head.extension_type == scalar_type)
      return cursor.take(1) == "\x93" && read_msgpack_head(cursor).kind == Kind::array;
    if (head.kind == Kind::array) pending += head.number;
    if (head.kind == Kind::map) pending += 2 * head.number;
    cursor.skip(head.payload_bytes());
  }
  return false;
}

}  // namespace

bool is_flax_tree(const SourcePtr& source) {
  try {
    return starts_with_a_name(Cursor(source)) || has_an_early_array(Cursor(source));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    return false;
  }
}

void import_flax_tree(const SourcePtr& source, const std::string& root, Collector& out,
                      const PlaceholderVisitor& visit_placeholder) {
  TreeReader(source, root, out, visit_placeholder).read_file();
}

}  // namespace tensorkeep
