#include "formats/coreml/values.hpp"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/numbers.hpp"

namespace tensorkeep::coreml {
namespace {

// The numbers of fields in MIL.proto.
namespace value_field {
constexpr std::uint32_t type = 2, immediate = 3, blob = 5;
}
namespace type_field {
constexpr std::uint32_t tensor = 1, element = 1, dimensions = 3;
}
namespace list_field {
constexpr std::uint32_t floats = 1, ints = 2, bools = 3, longs = 5, doubles = 6, bytes = 7;
}
namespace blob_field {
constexpr std::uint32_t file = 1, offset = 2;
}

constexpr std::uint64_t text_code = 2;
constexpr std::uint32_t blob_file_version = 2;
constexpr std::uint32_t blob_sentinel = 0xDEADBEEF;
constexpr std::string_view home_mark = "@model_path/";

struct ElementType {
  std::uint64_t code;
  DType dtype;
  unsigned bits;
  /// What a weight file calls it; 0 if it cannot be in one.
  std::uint32_t blob_code;
};

constexpr auto element_types = std::to_array<ElementType>({
    {1, DType::boolean, 8, 0}, {10, DType::f16, 16, 1},     {11, DType::f32, 32, 2},
    {12, DType::f64, 64, 0},   {13, DType::bf16, 16, 5},    {21, DType::i8, 8, 4},
    {22, DType::i16, 16, 6},   {23, DType::i32, 32, 14},    {24, DType::i64, 64, 0},
    {25, DType::i8, 4, 8},     {31, DType::u8, 8, 3},       {32, DType::u16, 16, 7},
    {33, DType::u32, 32, 15},  {34, DType::u64, 64, 0},     {35, DType::u8, 4, 11},
    {36, DType::u8, 2, 10},    {37, DType::u8, 1, 9},       {38, DType::u8, 6, 13},
    {39, DType::u8, 3, 12},    {40, DType::f8_e4m3, 8, 16}, {41, DType::f8_e5m2, 8, 17},
});

const ElementType& element_type(std::uint64_t code) {
  const auto* found = std::ranges::find(element_types, code, &ElementType::code);
  if (found != element_types.end()) return *found;
  fail(ErrorCode::unsupported, "its Core ML data type {} is unknown. Save it in another type",
       code);
}

Shape shape_of(const Message& type) {
  Shape shape;
  type.for_each(type_field::dimensions, [&](const Message& dimension) {
    if (!dimension.has(1)) fail_damaged("it has a dimension of no size");
    shape.push_back(dimension.message(1).integer(1));
  });
  return checked_shape(shape);
}

/// A weight file has a header of 64 bytes. A value points at a record, and that at the bytes.
Tensor blob_bytes(const Message& blob, const ElementType& element, const std::string& home,
                  Collector& out) {
  const std::string name = blob.text(blob_field::file);
  if (!name.starts_with(home_mark)) {
    fail(ErrorCode::unsafe_content,
         "it refers to {}, which is not a name inside its package. Save the model again",
         quote(name));
  }
  const SourcePtr file = out.open_beside(home + name.substr(home_mark.size()));
  return with_file(file->name(), [&] {
    if (const auto version = Cursor(file, 4).read<std::uint32_t>(); version != blob_file_version) {
      fail_damaged("its version is {}, and a weight file's is {}", version, blob_file_version);
    }
    const std::uint64_t place = blob.integer(blob_field::offset);
    Cursor record(file, place);
    if (record.read<std::uint32_t>() != blob_sentinel ||
        record.read<std::uint32_t>() != element.blob_code) {
      fail(ErrorCode::corrupt,
           "there is no blob of its type at offset {}. Download the whole package again",
           with_commas(place));
    }
    const auto size = record.read<std::uint64_t>();
    const Range range = Cursor(file, record.read<std::uint64_t>()).skip(size);
    return stored_tensor({DType::u8, {range.size}}, file, range.offset);
  });
}

Tensor immediate_bytes(const Message& lists, const ElementType& element, Collector& out) {
  const DType dtype = element.dtype;
  if (lists.has(list_field::bytes)) {
    const Range range = lists.message(list_field::bytes).range(1).value_or(Range());
    return stored_tensor({DType::u8, {range.size}}, lists.source(), range.offset);
  }
  if (dtype == DType::f32) return fixed_numbers(lists.message(list_field::floats), 1, dtype);
  if (dtype == DType::f64) return fixed_numbers(lists.message(list_field::doubles), 1, dtype);
  // The other types are only ever in bytes, so they have no values here.
  if (is_wide_float(dtype) || is_float8(dtype) || element.bits < 8)
    return memory_tensor({DType::u8, {0}}, {});
  std::uint32_t list = lists.has(list_field::longs) ? list_field::longs : list_field::ints;
  if (dtype == DType::boolean) list = list_field::bools;
  return varint_numbers(lists.message(list), 1, dtype, out.cache());
}

}  // namespace

std::optional<Value> add_value(const std::string& name, const Message& value,
                               const std::string& home, Collector& out) {
  const Message kinds = value.message(value_field::type);
  const Message type = kinds.message(type_field::tensor);
  const bool is_container = !kinds.fields().empty() && !kinds.has(type_field::tensor);
  if (is_container || type.integer(type_field::element) == text_code) {
    out.skip(name, is_container ? "a list or a map, such as of labels" : "text");
    return std::nullopt;
  }
  unsigned bits = 0;
  const NamedTensor* added = out.add(name, [&] {
    const ElementType& element = element_type(type.integer(type_field::element));
    const TensorType wanted{element.dtype, shape_of(type)};
    const Tensor bytes =
        value.has(value_field::blob)
            ? blob_bytes(value.message(value_field::blob), element, home, out)
            : immediate_bytes(value.message(value_field::immediate).message(1), element, out);
    bits = element.bits;
    return bits < 8 ? widened_integers(bytes, bits, wanted) : shaped(bytes, wanted);
  });
  if (added == nullptr) return std::nullopt;
  return Value{added->name, added->tensor, bits};
}

}  // namespace tensorkeep::coreml
