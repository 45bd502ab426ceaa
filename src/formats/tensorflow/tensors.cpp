#include "formats/tensorflow/tensors.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/runs.hpp"
#include "core/base/text.hpp"
#include "core/tensor/run_tensor.hpp"
#include "formats/containers/window.hpp"
#include "formats/numbers.hpp"
#include "transforms/views/chunked_tensor.hpp"

namespace tensorkeep::tensorflow {
namespace {

/// The fields of a TensorProto.
enum TensorField : std::uint8_t {
  dtype_field = 1,
  shape_field = 2,
  content_field = 4,
  floats = 5,
  doubles = 6,
  ints = 7,
  complexes = 9,
  int64s = 10,
  bools = 11,
  halves = 13,
  uint32s = 16,
  uint64s = 17,
  float8s = 18,
};

struct Element {
  std::uint8_t code;
  DType dtype;
  TensorField field;
  /// The width of an integer that takes only the low bits of its byte.
  unsigned narrow_bits = 0;
};

// Codes 11 to 13, 15 and 16 are quantized integers, whose ranges are other tensors.
constexpr auto elements = std::to_array<Element>({
    {1, DType::f32, floats},
    {2, DType::f64, doubles},
    {3, DType::i32, ints},
    {4, DType::u8, ints},
    {5, DType::i16, ints},
    {6, DType::i8, ints},
    {8, DType::c64, complexes},
    {9, DType::i64, int64s},
    {10, DType::boolean, bools},
    {11, DType::i8, ints},
    {12, DType::u8, ints},
    {13, DType::i32, ints},
    {14, DType::bf16, halves},
    {15, DType::i16, ints},
    {16, DType::u16, ints},
    {17, DType::u16, ints},
    {19, DType::f16, halves},
    {22, DType::u32, uint32s},
    {23, DType::u64, uint64s},
    {24, DType::f8_e5m2, float8s},
    {25, DType::f8_e4m3, float8s},
    {26, DType::f8_e4m3fnuz, float8s},
    {28, DType::f8_e5m2fnuz, float8s},
    {29, DType::i8, ints, 4},
    {30, DType::u8, ints, 4},
    {31, DType::i8, ints, 2},
    {32, DType::u8, ints, 2},
});

constexpr std::uint64_t resource_code = 20;
constexpr std::uint64_t variant_code = 21;
constexpr std::size_t max_rank = 254;

const Element& element_of(std::uint64_t code) {
  const auto* found = std::ranges::find(elements, code, &Element::code);
  if (found != elements.end()) return *found;
  const std::string name = code == 18   ? "complex128"
                           : code == 27 ? "float8_e4m3b11fnuz"
                           : code == 33 ? "float4_e2m1fn"
                                        : fmt::format("number {}", code);
  fail(ErrorCode::unsupported, "its dtype, {}, cannot be read. Cast it before saving", name);
}

/// Integers in the low bits of a byte each, extended to the whole byte.
class ExtendedTensor final : public RunTensor {
 public:
  ExtendedTensor(Tensor input, unsigned bits)
      : RunTensor(input.type()), input_(std::move(input)), bits_(bits) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    input_.read_bytes(first, out);
    const unsigned mask = (1U << bits_) - 1;
    const unsigned sign = type().dtype == DType::i8 ? 1U << (bits_ - 1) : 0;
    for (std::byte& each : out)
      each = static_cast<std::byte>(((std::to_integer<unsigned>(each) & mask) ^ sign) - sign);
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  Tensor input_;
  unsigned bits_;
};

Tensor extended(const Element& element, Tensor tensor) {
  if (element.narrow_bits == 0) return tensor;
  return Tensor(std::make_shared<ExtendedTensor>(std::move(tensor), element.narrow_bits));
}

/// A list that is too short stands for its last value again and again, and an empty one for zeros.
Tensor padded(const Tensor& values, const TensorType& type) {
  if (values.bytes() >= type.bytes()) return shaped(values, type);
  std::string last(dtype_bits(type.dtype) / 8, '\0');
  const std::uint64_t count = values.type().elements();
  if (count > 0)
    values.read_bytes(values.bytes() - last.size(), std::as_writable_bytes(std::span(last)));
  if (count <= 1) return constant_tensor(type, last);
  const Tensor rest = constant_tensor({type.dtype, {type.elements() - count}}, last);
  return shaped(assemble({type.dtype, {type.elements()}}, {{{0}, values}, {{count}, rest}}), type);
}

/// TensorFlow's "ordered code" of a signed number: a one for each of its bytes, and then its bits.
std::string ordered_number(std::uint64_t value) {
  const std::size_t size = static_cast<std::size_t>(std::bit_width(value)) / 7 + 1;
  std::string code(size, '\0');
  for (std::size_t at = size; value != 0; value >>= 8U) code[--at] = static_cast<char>(value);
  for (std::size_t bit = 0; bit < size; ++bit)
    code[bit / 8] = static_cast<char>(code[bit / 8] | (0x80 >> (bit % 8)));
  return code;
}

}  // namespace

void add_or_skip(Collector& out, const std::string& name, std::uint64_t code,
                 const std::function<Tensor()>& make) {
  if (code == string_code) {
    out.skip(name, "text");
  } else if (code == resource_code || code == variant_code) {
    out.skip(name, "an object, such as the state of an iterator");
  } else {
    out.add(name, make);
  }
}

TensorType type_of(std::uint64_t code, const Message& shape) {
  TensorType type{element_of(code).dtype};
  shape.for_each(2, [&](const Message& dimension) { type.shape.push_back(dimension.integer(1)); });
  if (shape.integer(3) != 0 || type.shape.size() > max_rank ||
      std::ranges::any_of(type.shape, [](std::uint64_t size) { return size >> 63U != 0; }))
    fail_damaged("its shape is unknown or damaged");
  return type;
}

Tensor raw_tensor(std::uint64_t code, const TensorType& type, const SourcePtr& source,
                  std::endian byte_order) {
  Tensor tensor = shaped(stored_tensor({DType::u8, {source->size()}}, source, 0), type);
  if (byte_order != std::endian::little && tensor.bytes() > 0) {
    tensor = strided_tensor(
        type, {source, 0, dense_strides(type.shape, dtype_bits(type.dtype) / 8), byte_order});
  }
  return extended(element_of(code), std::move(tensor));
}

Tensor listed_values(std::uint64_t code, const Message& proto,
                     const std::shared_ptr<DecodeCache>& cache) {
  const Element& element = element_of(code);
  if (element.field == floats || element.field == doubles)
    return fixed_numbers(proto, element.field, element.dtype);
  if (element.field == complexes) {
    const Tensor parts = fixed_numbers(proto, complexes, DType::f32);
    return shaped(parts, {DType::c64, {parts.type().elements() / 2}});
  }
  if (element.field == float8s) {
    const Range range = proto.range(float8s).value_or(Range());
    return stored_tensor({element.dtype, {range.size}}, proto.source(), range.offset);
  }
  return extended(element, varint_numbers(proto, element.field, element.dtype, cache));
}

Tensor proto_tensor(const Message& proto, const std::shared_ptr<DecodeCache>& cache) {
  const std::uint64_t code = proto.integer(dtype_field);
  const TensorType type = type_of(code, proto.message(shape_field));
  const Range content = proto.range(content_field).value_or(Range());
  if (content.size == 0) return padded(listed_values(code, proto, cache), type);
  return raw_tensor(code, type, window(proto.source(), content, proto.source()->name()),
                    std::endian::little);
}

Part part_of(const std::string& name, const Shape& whole, const Message& slice) {
  Part part{{}, std::string(1, '\0')};
  for (const char each : name) {
    part.key += each;
    if (each == '\0' || each == '\xff') part.key += static_cast<char>(~each);
  }
  part.key += {'\0', '\1'};
  part.key +=
      whole.empty() ? std::string(1, '\0') : std::string{'\1', static_cast<char>(whole.size())};
  slice.for_each(1, [&](const Message& extent) {
    const std::size_t d = part.box.size.size();
    const bool is_all = !extent.has(2) && d < whole.size();
    part.box.start.push_back(extent.integer(1));
    part.box.size.push_back(is_all ? whole[d] : extent.integer(2));
    // A whole dimension has the length -1.
    part.key +=
        ordered_number(part.box.start[d]) + (is_all ? "\x7f" : ordered_number(part.box.size[d]));
  });
  bool is_inside = part.box.size.size() == whole.size();
  for (std::size_t d = 0; is_inside && d < whole.size(); ++d)
    is_inside = fits(part.box.start[d], part.box.size[d], whole[d]);
  if (!is_inside) {
    fail_damaged("its part of {} at {} lies outside {}", format_shape(part.box.size),
                 format_shape(part.box.start), format_shape(whole));
  }
  return part;
}

}  // namespace tensorkeep::tensorflow
