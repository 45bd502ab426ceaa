#include "core/tensor/tensor_kinds.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "support/data.hpp"
#include "support/files.hpp"
#include "support/reference_cast.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/block_tensor.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::test {
namespace {

using Strides = std::vector<std::int64_t>;

/// Memory is copied from in place, and a file takes planned reads: two separate paths.
enum class In : std::uint8_t { memory, file };

std::shared_ptr<const Source> source_of(const std::string& bytes, In place) {
  if (place == In::memory) return memory_source(Bytes::of(bytes));
  return open_file(TempFolder().write("data", bytes));
}

/// Calls `visit` with `origin + index * strides` for each index of `shape`, in row-major order.
void walk(const Shape& shape, const Strides& strides, std::int64_t origin,
          const std::function<void(std::int64_t)>& visit, std::size_t d = 0) {
  if (d == shape.size()) {
    visit(origin);
    return;
  }
  const std::int64_t stride = strides[d];
  for (std::uint64_t left = shape[d]; left > 0; --left, origin += stride) {
    walk(shape, strides, origin, visit, d + 1);
  }
}

std::string pick(const TensorType& type, const std::string& whole, std::vector<Slice> slices) {
  while (slices.size() < type.shape.size()) slices.push_back({0, type.shape[slices.size()]});
  Shape counts(slices.size());
  Strides strides(slices.size());
  std::int64_t origin = 0;
  const std::int64_t bits = dtype_bits(type.dtype);
  std::int64_t stride = bits;
  for (std::size_t d = slices.size(); d-- > 0;) {
    counts[d] = slices[d].count;
    strides[d] = stride * slices[d].step;
    origin += stride * static_cast<std::int64_t>(slices[d].start);
    stride *= static_cast<std::int64_t>(type.shape[d]);
  }
  // Each element brings the bytes that start inside it.
  std::string out;
  walk(counts, strides, origin, [&](std::int64_t bit) {
    out.append(whole, (bit + 7) / 8, (bit + bits + 7) / 8 - (bit + 7) / 8);
  });
  return out;
}

Specimen stored(const TensorType& type, In place = In::file) {
  std::string bytes = random_bytes(type.bytes());
  return {stored_tensor(type, source_of("odd" + bytes + "end", place), 3), bytes};
}

/// The storage is exactly as large as the view needs.
Specimen strided(const TensorType& type, const Strides& strides, In place,
                 std::endian order = std::endian::little) {
  const std::int64_t element = dtype_bits(type.dtype) / 8;
  std::int64_t origin = 0;
  std::int64_t size = element;
  for (std::size_t d = 0; d < strides.size(); ++d) {
    const std::int64_t reach = static_cast<std::int64_t>(type.shape[d] - 1) * std::abs(strides[d]);
    size += reach;
    if (strides[d] < 0) origin += reach;
  }
  const std::string storage = random_bytes(size);
  std::string expected;
  walk(type.shape, strides, origin,
       [&](std::int64_t at) { expected.append(storage, at, element); });
  const std::int64_t word = type.dtype == DType::c64 ? 4 : element;
  for (auto at = expected.begin(); order == std::endian::big && at != expected.end(); at += word) {
    std::reverse(at, at + word);
  }
  const auto offset = static_cast<std::uint64_t>(origin);
  return {strided_tensor(type, {source_of(storage, place), offset, strides, order}), expected};
}

Specimen transposed(DType dtype) {
  const std::int64_t element = dtype_bits(dtype) / 8;
  return strided({dtype, {6, 5, 36}}, {element, 6 * element, 30 * element}, In::file);
}

Specimen sliced(const Specimen& input, const std::vector<Slice>& slices) {
  return {slice(input.tensor, slices), pick(input.tensor.type(), input.expected, slices)};
}

/// The default has a single NaN, so random input still gives exact bytes.
Specimen converted(const Specimen& input, DType dtype = DType::f8_e5m2fnuz) {
  return {cast(input.tensor, dtype), reference_cast(input.tensor.dtype(), input.expected, dtype)};
}

Specimen reinterpreted(const Specimen& input, const TensorType& type) {
  return {reinterpret(input.tensor, type), input.expected};
}

Specimen unpacked(const Specimen& input) {
  std::string codes;
  for (const char pair : input.expected) {
    codes += static_cast<char>(pair & 0xF);
    codes += static_cast<char>(pair >> 4 & 0xF);
  }
  return {unpack_f4(input.tensor), codes};
}

/// Cut in two along each dimension in turn, and joined again.
Specimen reassembled(const Specimen& input) {
  std::vector<Piece> pieces;
  Box rest = Box::whole(input.tensor.shape());
  for (std::size_t d = rest.size.size(); d-- > 0;) {
    Box front = rest;
    rest.start[d] = front.size[d] = rest.size[d] / 2;
    rest.size[d] -= front.size[d];
    pieces.push_back({front.start, crop(input.tensor, front)});
  }
  pieces.push_back({rest.start, crop(input.tensor, rest)});
  return {assemble(input.tensor.type(), pieces), input.expected};
}

Specimen swapped(const Specimen& input) {
  const Tensor tensor = transpose(input.tensor);
  const Shape& shape = tensor.shape();
  const auto columns = static_cast<std::int64_t>(shape[1]);
  const std::int64_t size = dtype_bits(tensor.dtype()) / 8;
  std::string expected;
  walk(shape, {columns * static_cast<std::int64_t>(shape[2]), 1, columns}, 0,
       [&](std::int64_t at) { expected.append(input.expected, at * size, size); });
  return {tensor, expected};
}

std::string bytes_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::vector<float> ramp(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t at = 0; at < count; ++at) values[at] = static_cast<float>(at * 37 % 101) - 40;
  return values;
}

/// Small whole numbers, which every float dtype holds exactly.
Specimen whole_numbers(const TensorType& type, float factor = 1, In place = In::file) {
  std::vector<float> values = ramp(type.elements());
  for (float& value : values) value = value * factor + 0.0F;
  const std::string bytes = reference_cast(DType::f32, bytes_of(values), type.dtype);
  return {stored_tensor(type, source_of("odd" + bytes, place), 3), bytes};
}

Specimen summed(const Shape& shape, DType first, DType second) {
  return {weighted_sum({{whole_numbers({first, shape}).tensor, 3},
                        {whole_numbers({second, shape}, 2, In::memory).tensor, -0.5}}),
          whole_numbers({first, shape}, 2).expected};
}

Specimen concatenated(const Specimen& left, const Specimen& right, std::size_t axis) {
  const Shape& shape = left.tensor.shape();
  std::uint64_t rows = 1;
  for (std::size_t d = 0; d < axis; ++d) rows *= shape[d];
  std::string expected;
  for (std::uint64_t row = 0; row < rows; ++row) {
    for (const std::string* part : {&left.expected, &right.expected})
      expected.append(*part, row * (part->size() / rows), part->size() / rows);
  }
  return {concatenate({left.tensor, right.tensor}, axis), expected};
}

Specimen reshaped(const Specimen& input, Shape shape) {
  return {reshape(input.tensor, std::move(shape)), input.expected};
}

Specimen encoded() {
  const BlockType& type = block_type(BlockId::q4_k);
  const std::vector<float> values = ramp(std::size_t{30} * 256);
  std::string expected(std::size_t{30} * type.bytes, '\0');
  encode_blocks(type.id, values, reinterpret_cast<std::byte*>(expected.data()));
  return {encoded_blocks(float_tensor(values), type, nullptr), expected};
}

Specimen blocks() {
  const Specimen input = encoded();
  std::vector<float> values(std::size_t{30} * 256);
  decode_blocks(BlockId::q4_k, reinterpret_cast<const std::byte*>(input.expected.data()), 30,
                values.data());
  return {decoded_blocks(input.tensor, block_type(BlockId::q4_k), {5, 3, 512}), bytes_of(values)};
}

/// Three bits a code, in ragged blocks of 4 by 10.
Specimen packed() {
  const Specimen words = stored({DType::u32, {2, 7, 6}});
  const std::vector<float> scales = ramp(28);
  std::vector<float> values(std::size_t{2} * 7 * 64);
  for (std::size_t at = 0; at < values.size(); ++at) {
    for (std::size_t bit = 0; bit < 3; ++bit) {
      values[at] +=
          static_cast<float>((words.expected[(3 * at + bit) / 8] >> (3 * at + bit) % 8 & 1) << bit);
    }
    values[at] *= scales[at / 448 * 14 + at / 64 % 7 / 4 * 7 + at % 64 / 10];
  }
  const Scaling scaling{reinterpret(float_tensor(scales), {DType::f32, {2, 2, 7}}), {1, 4, 10}};
  return {
      packed_tensor({DType::f32, {2, 7, 64}}, {words.tensor, Codes::Order::along_rows, 3}, scaling),
      bytes_of(values)};
}

}  // namespace

std::string cut(const TensorType& type, const std::string& whole, const Box& box) {
  std::vector<Slice> slices(box.size.size());
  for (std::size_t d = 0; d < slices.size(); ++d) slices[d] = {box.start[d], box.size[d]};
  return pick(type, whole, slices);
}

std::vector<TensorKind> tensor_kinds() {
  using enum DType;
  constexpr auto big = std::endian::big;
  // clang-format off
  return {
    {"StoredInMemory", [] { return stored({f32, {4, 1, 5, 7}}, In::memory); }},
    {"StoredInAFile", [] { return stored({i16, {4, 5, 1, 7}}); }},
    {"StoredWithLongRows", [] { return stored({u64, {5, 3, 700}}); }},
    {"Scalar", [] { return stored({f64, {}}); }},
    {"Empty", [] { return stored({f32, {3, 0, 2}}); }},
    {"F4", [] { return stored({f4, {3, 5, 12}}); }},
    {"F6", [] { return stored({f6_e2m3, {3, 5, 12}}); }},

    {"TransposedInMemory", [] { return strided({u32, {19, 37}}, {4, 76}, In::memory); }},
    {"TransposedInAFile", [] { return transposed(u8); }},
    {"ReversedInMemory", [] { return strided({i16, {3, 4, 5, 6}}, {-240, 60, -12, -2}, In::memory); }},
    {"ReversedInAFile", [] { return strided({i16, {3, 4, 5, 6}}, {-240, 60, -12, -2}, In::file); }},
    {"BroadcastInMemory", [] { return strided({f32, {3, 4, 5}}, {0, 4, 0}, In::memory); }},
    {"BroadcastInAFile", [] { return strided({f32, {3, 2, 4, 5}}, {0, 0, -9000, 0}, In::file); }},
    {"OverlappingWindows", [] { return strided({u16, {9, 8}}, {3, 2}, In::file); }},
    {"ManyDistantElements", [] { return strided({u8, {40, 30}}, {-2500, 100'000}, In::file); }},
    {"CloseElementsOverMegabytes", [] { return strided({u64, {2, 1500}}, {8, -2000}, In::file); }},
    {"BigEndian16", [] { return strided({f16, {4, 5}}, {10, 2}, In::memory, big); }},
    {"BigEndian64", [] { return strided({i64, {4, 5}}, {8, -32}, In::file, big); }},
    {"BigEndianComplex", [] { return strided({c64, {4, 5}}, {40, 8}, In::file, big); }},
    {"BigEndianScalar", [] { return strided({u32, {}}, {}, In::file, big); }},

    {"SliceOfStored", [] { return sliced(stored({f32, {9, 8, 7}}), {{7, 3, -3}, {1, 4, 2}}); }},
    {"SliceOfStrided", [] { return sliced(transposed(f64), {{1, 4}, {4, 5, -1}, {35, 7, -5}}); }},
    {"SliceOfCast", [] { return sliced(converted(transposed(f16)), {{5, 3, -2}, {1, 3}, {2, 9, 3}}); }},
    {"DenseSliceOfCast", [] { return sliced(converted(transposed(f16)), {{1, 4}, {2, 2}}); }},
    {"SparseSliceOfMegabytes", [] {
      const Specimen flat = strided({u8, {3'000'000}}, {-1}, In::memory);
      return sliced(reinterpreted(flat, {u32, {3, 500, 500}}), {{2, 2, -2}, {1, 9, 61}, {499, 8, -70}});
    }},
    {"SliceOfF4", [] { return sliced(stored({f4, {5, 4, 12}}), {{4, 3, -2}, {1, 2}, {2, 8}}); }},
    {"SliceOfF6", [] { return sliced(stored({f6_e3m2, {5, 16}}), {{1, 2, 3}, {4, 8}}); }},
    {"SliceOfOneOddF4Row", [] { return sliced(stored({f4, {4, 7}}), {{1, 1}, {1, 4}}); }},

    {"CastOfStored", [] { return converted(stored({f32, {7, 9, 11}})); }},
    {"CastOfStrided", [] { return converted(transposed(bf16)); }},
    {"CastOfScalar", [] { return converted(stored({f64, {}}, In::memory)); }},
    {"CastInSeveralPieces", [] { return converted(stored({f64, {3, 45'001}})); }},
    {"CastInSeveralStrips", [] { return converted(strided({f64, {3, 45'001}}, {8, 24}, In::memory)); }},
    {"WideningCast", [] {
      const Specimen small_codes = unpacked(stored({f4, {6, 100}}));
      return converted(reinterpreted(small_codes, {f8_e4m3, {6, 100}}), f64);
    }},

    {"ReinterpretedStored", [] { return reinterpreted(stored({u8, {240}}), {f32, {3, 4, 5}}); }},
    {"ReinterpretedWider", [] { return reinterpreted(transposed(u8), {u64, {9, 15}}); }},
    {"ReinterpretedNarrower", [] { return reinterpreted(transposed(u64), {f6_e2m3, {90, 128}}); }},
    {"Assembled", [] { return reassembled(transposed(u16)); }},
    {"AssembledInStrips", [] { return reassembled(stored({u64, {3, 100'001}})); }},
    {"AssembledF4", [] { return reassembled(stored({f4, {5, 12}})); }},
    {"TransposedCast", [] { return swapped(converted(stored({f16, {3, 9, 11}}))); }},
    {"Concatenated", [] { return concatenated(transposed(u16), stored({u16, {6, 2, 36}}), 1); }},
    {"ConcatenatedWithNothing", [] { return concatenated(stored({u8, {0, 7}}), stored({u8, {5, 7}}), 0); }},
    {"ConcatenatedSum", [] { return concatenated(summed({4, 9}, f16, f32), whole_numbers({f16, {4, 3}}), 1); }},
    {"Reshaped", [] { return reshaped(transposed(f32), {9, 4, 30}); }},
    {"ReshapedSum", [] { return reshaped(summed({6, 35}, bf16, bf16), {7, 3, 10}); }},
    {"Sum", [] { return summed({7, 9, 41}, bf16, bf16); }},
    {"SumOfScalars", [] { return summed({}, f32, f16); }},
    {"SumInSeveralStrips", [] { return summed({3, 45'001}, f16, f32); }},
    {"SumOfDoubles", [] { return summed({3, 140'001}, f64, f64); }},
    {"TransposedSum", [] { return swapped(summed({3, 9, 11}, f32, bf16)); }},
    {"DecodedBlocks", blocks},
    {"EncodedBlocks", encoded},
    {"PackedCodes", packed},
    {"UnpackedF4", [] { return unpacked(stored({f4, {4, 3, 5}})); }},
  };
  // clang-format on
}

}  // namespace tensorkeep::test
