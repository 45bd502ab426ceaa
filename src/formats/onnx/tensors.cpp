#include "formats/onnx/tensors.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/sha1.hpp"
#include "formats/numbers.hpp"

namespace tensorkeep::onnx {
namespace {

// The numbers of fields in onnx.proto.
namespace tensor_field {
constexpr std::uint32_t dims = 1, data_type = 2, segment = 3, floats = 4, int32s = 5, int64s = 7,
                        name = 8, raw = 9, doubles = 10, uint64s = 11, external = 13, location = 14;
}
namespace sparse_field {
constexpr std::uint32_t values = 1, indices = 2, dims = 3;
}

constexpr std::uint64_t text_code = 8, complex128_code = 15;
constexpr std::uint64_t external_location = 1;

struct ElementType {
  std::uint64_t code;
  DType dtype;
  unsigned bits;
  /// The field that has the values, unless they are raw.
  std::uint32_t list = tensor_field::int32s;
};

constexpr auto element_types = std::to_array<ElementType>({
    {1, DType::f32, 32, tensor_field::floats},
    {2, DType::u8, 8},
    {3, DType::i8, 8},
    {4, DType::u16, 16},
    {5, DType::i16, 16},
    {6, DType::i32, 32},
    {7, DType::i64, 64, tensor_field::int64s},
    {9, DType::boolean, 8},
    {10, DType::f16, 16},
    {11, DType::f64, 64, tensor_field::doubles},
    {12, DType::u32, 32, tensor_field::uint64s},
    {13, DType::u64, 64, tensor_field::uint64s},
    {14, DType::c64, 64, tensor_field::floats},
    {16, DType::bf16, 16},
    {17, DType::f8_e4m3, 8},
    {18, DType::f8_e4m3fnuz, 8},
    {19, DType::f8_e5m2, 8},
    {20, DType::f8_e5m2fnuz, 8},
    {21, DType::u8, 4},
    {22, DType::i8, 4},
    {23, DType::f4, 4},
    {24, DType::f8_e8m0, 8},
    {25, DType::u8, 2},
    {26, DType::i8, 2},
    {27, DType::f6_e2m3, 6},
    {28, DType::f6_e3m2, 6},
});

const ElementType& element_type(std::uint64_t code) {
  const auto* found = std::ranges::find(element_types, code, &ElementType::code);
  if (found != element_types.end()) return *found;
  if (code == 0) fail(ErrorCode::corrupt, "it has no data type. Download or export it again");
  if (code == complex128_code)
    fail(ErrorCode::unsupported, "safetensors has no dtype for complex128. Export it as complex64");
  fail(ErrorCode::unsupported, "its ONNX data type {} is unknown. Export it in another type", code);
}

bool is_text(const Message& tensor) { return tensor.integer(tensor_field::data_type) == text_code; }

/// Four codes of six bits become three bytes, as they are in raw data.
Tensor pack_six_bits(const Tensor& codes, std::shared_ptr<DecodeCache> cache) {
  const auto fill = [codes](std::span<std::byte> out) {
    const auto all = codes.values<std::uint8_t>();
    for (std::size_t byte = 0; byte < out.size(); ++byte) {
      const std::size_t code = byte * 8 / 6;
      const unsigned pair = (all[code] & 63U) | (all[code + 1] & 63U) << 6U;
      out[byte] = static_cast<std::byte>(pair >> (byte * 8 % 6));
    }
  };
  return filled_tensor({DType::u8, {codes.bytes() / 4 * 3}}, std::move(cache), fill);
}

/// The bytes that raw data would have.
Tensor listed_values(const Message& tensor, const ElementType& element, const Shape& shape,
                     const std::shared_ptr<DecodeCache>& cache) {
  if (element.list == tensor_field::floats) return fixed_numbers(tensor, element.list, DType::f32);
  if (element.list == tensor_field::doubles) return fixed_numbers(tensor, element.list, DType::f64);
  const Tensor numbers =
      varint_numbers(tensor, element.list, element.bits < 8 ? DType::u8 : element.dtype, cache);
  return element.bits == 6 ? pack_six_bits(shaped(numbers, {DType::u8, shape}), cache) : numbers;
}

std::uint64_t count_in(const Metadata& keys, const std::string& key, std::uint64_t absent) {
  const auto found = keys.find(key);
  if (found == keys.end()) return absent;
  if (const auto count = parse_count(found->second)) return *count;
  fail(ErrorCode::corrupt, "the {} of its external data is {}. Export it again", key,
       quote(found->second));
}

/// Each of `indices` is a position among all elements, or a row of coordinates.
void scatter(const Tensor& values, const Tensor& indices, const Shape& shape,
             std::span<std::byte> out) {
  const Shape bounds = indices.shape().size() == 1 ? Shape{element_count(shape)} : shape;
  const std::uint64_t width = dtype_bits(values.dtype()) / 8;
  const auto bytes = reinterpret(values, {DType::u8, {values.bytes()}}).values<std::uint8_t>();
  const auto numbers = reinterpret(indices, {DType::u64, indices.shape()}).values<std::uint64_t>();
  std::ranges::fill(out, std::byte{0});
  for (std::uint64_t at = 0, first_free = 0; at < values.shape()[0]; ++at) {
    std::uint64_t position = 0;
    bool is_inside = true;
    for (std::size_t d = 0; d < bounds.size(); ++d) {
      const std::uint64_t index = numbers[at * bounds.size() + d];
      is_inside &= index < bounds[d];
      position = position * bounds[d] + index;
    }
    if (!is_inside || position < first_free) {
      fail(ErrorCode::corrupt,
           "its sparse index {} is out of order, or outside the shape {}. Export it again", at,
           format_shape(shape));
    }
    first_free = position + 1;
    std::ranges::copy(std::as_bytes(std::span(bytes)).subspan(at * width, width),
                      &out[position * width]);
  }
}

}  // namespace

std::string name_of(const Message& tensor) { return tensor.text(tensor_field::name); }

std::string name_of_sparse(const Message& sparse) {
  return name_of(sparse.message(sparse_field::values));
}

Tensor TensorReader::external_bytes(const Message& tensor, std::uint64_t needed) {
  Metadata keys;
  tensor.for_each(tensor_field::external,
                  [&](const Message& entry) { keys[entry.text(1)] = entry.text(2); });
  const std::string& location = keys["location"];
  if (location.empty())
    fail(ErrorCode::corrupt, "its external data has no location. Export it again");
  SourcePtr file = out_.open_beside(location);
  if (const std::string digest = lower_case(keys["checksum"]); !digest.empty()) {
    CheckedFile& checked = checked_files_[location];
    if (!checked.source) checked = {digest, with_sha1(file, digest)};
    if (checked.digest != digest) {
      fail(ErrorCode::corrupt, "it and another tensor differ on the SHA-1 of {}. Export it again",
           quote(location));
    }
    file = checked.source;
  }
  const std::uint64_t offset = count_in(keys, "offset", 0);
  const std::uint64_t length = count_in(keys, "length", 0);
  // ONNX Runtime takes a length of 0 as none.
  const std::uint64_t size = length != 0 ? length : needed;
  if (size == 0) return memory_tensor({DType::u8, {0}}, {});
  if (!fits(offset, size, file->size())) {
    fail_damaged("its file {} is cut off: {} bytes at offset {} pass the end at {}",
                 quote(location), with_commas(size), with_commas(offset),
                 with_commas(file->size()));
  }
  return stored_tensor({DType::u8, {size}}, std::move(file), offset);
}

Tensor TensorReader::read(const Message& tensor) {
  const ElementType& element = element_type(tensor.integer(tensor_field::data_type));
  if (tensor.has(tensor_field::segment))
    fail(ErrorCode::unsupported, "it is only a segment of a tensor. Export it whole");
  const TensorType type{element.dtype, checked_shape(tensor.integers(tensor_field::dims))};
  const auto bits = checked_mul<std::uint64_t>(type.elements(), element.bits);
  const bool is_widened = element.bits < dtype_bits(type.dtype);
  if (!is_widened && bits % 8 != 0) {
    fail(ErrorCode::unsupported,
         "safetensors cannot hold {} {} values, which end inside a byte. Export it in another type",
         type.elements(), dtype_name(type.dtype));
  }
  const Tensor values = [&] {
    if (tensor.integer(tensor_field::location) == external_location)
      return external_bytes(tensor, divide_up(bits, 8));
    if (const Range raw = tensor.range(tensor_field::raw).value_or(Range()); raw.size > 0)
      return stored_tensor({DType::u8, {raw.size}}, tensor.source(), raw.offset);
    return listed_values(tensor, element, type.shape, out_.cache());
  }();
  return is_widened ? widened_integers(values, element.bits, type) : shaped(values, type);
}

void TensorReader::add(const std::string& name, const Message& tensor) {
  if (is_text(tensor)) return out_.skip(name, "text");
  const NamedTensor* added = out_.add(name, [&] { return read(tensor); });
  if (added == nullptr) return;
  added_names_[name] = added->name;
  const ElementType& element = element_type(tensor.integer(tensor_field::data_type));
  if (element.bits < dtype_bits(element.dtype)) widened_.insert(added->name);
}

std::string TensorReader::added_as(const std::string& name) const {
  const auto found = added_names_.find(name);
  return found == added_names_.end() ? std::string() : found->second;
}

void TensorReader::add_sparse(const std::string& name, const Message& sparse) {
  const Message listed = sparse.message(sparse_field::values);
  if (is_text(listed)) return out_.skip(name, "text");
  out_.add(name, [&] {
    const Tensor values = read(listed);
    const Shape shape = checked_shape(sparse.integers(sparse_field::dims));
    if (dtype_bits(values.dtype()) < 8 || values.dtype() == DType::f8_e8m0) {
      fail(ErrorCode::unsupported, "sparse {} tensors cannot be read. Export it dense",
           dtype_name(values.dtype()));
    }
    const Tensor indices = sparse.has(sparse_field::indices)
                               ? read(sparse.message(sparse_field::indices))
                               : memory_tensor({DType::i64, {0}}, {});
    const std::uint64_t count = values.type().elements();
    if (values.shape() != Shape{count} || indices.dtype() != DType::i64 ||
        (indices.shape() != Shape{count} && indices.shape() != Shape{count, shape.size()})) {
      fail(ErrorCode::corrupt, "its values {} do not fit its {} indices {}. Export it again",
           format_shape(values.shape()), dtype_name(indices.dtype()),
           format_shape(indices.shape()));
    }
    const std::string file = sparse.source()->name();
    return filled_tensor({values.dtype(), shape}, out_.cache(), [=](std::span<std::byte> out) {
      with_file(file, [&] { scatter(values, indices, shape, out); });
    });
  });
}

}  // namespace tensorkeep::onnx
