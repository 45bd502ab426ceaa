#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/hdf5/lister/parent.hpp"
#include "formats/hdf5/lister/records.hpp"
#include "tensorkeep/dtype.hpp"

namespace tensorkeep::hdf5::lister {
namespace {

using Dimensions = std::vector<hsize_t>;

constexpr std::uint64_t max_chunks = 1 << 20;
constexpr std::uint64_t max_compact_bytes = 1 << 16;

struct Element {
  Content content = Content::other;
  std::string_view description;
  DType dtype = DType::u8;
  bool is_big_endian = false;
};

std::optional<DType> integer_of(std::size_t size, bool is_signed) {
  if (!std::has_single_bit(size) || size > 8) return std::nullopt;
  constexpr std::array with_sign{DType::i8, DType::i16, DType::i32, DType::i64};
  constexpr std::array without{DType::u8, DType::u16, DType::u32, DType::u64};
  return (is_signed ? with_sign : without)[std::countr_zero(size)];
}

std::optional<DType> float_of(hid_t type) {
  std::size_t sign_at = 0, exponent_at = 0, exponent = 0, mantissa_at = 0, mantissa = 0;
  checked(H5Tget_fields(type, &sign_at, &exponent_at, &exponent, &mantissa_at, &mantissa));
  const std::size_t bits = 8 * H5Tget_size(type);
  if (sign_at != bits - 1 || mantissa_at != 0 || exponent_at != mantissa ||
      exponent + mantissa != sign_at || exponent < 5 || exponent > 11 ||
      H5Tget_ebias(type) != (std::size_t{1} << (exponent - 1)) - 1 ||
      H5Tget_norm(type) != H5T_NORM_IMPLIED)
    return std::nullopt;
  if (bits == 16 && exponent == 5) return DType::f16;
  if (bits == 16 && exponent == 8) return DType::bf16;
  if (bits == 32 && exponent == 8) return DType::f32;
  if (bits == 64 && exponent == 11) return DType::f64;
  return std::nullopt;
}

Element number_of(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  const std::size_t size = H5Tget_size(type);
  std::optional<DType> dtype;
  if (kind == H5T_FLOAT) dtype = float_of(type);
  if (kind == H5T_INTEGER) dtype = integer_of(size, H5Tget_sign(type) == H5T_SGN_2);
  if (kind == H5T_BITFIELD) dtype = integer_of(size, false);
  if (!dtype || H5Tget_precision(type) != 8 * size || H5Tget_offset(type) != 0 ||
      (H5Tget_order(type) != H5T_ORDER_LE && H5Tget_order(type) != H5T_ORDER_BE))
    return {Content::other, "a number of unusual width or layout"};
  return {Content::numbers, "a number", *dtype, H5Tget_order(type) == H5T_ORDER_BE};
}

Element enum_of(hid_t type) {
  Element element = number_of(Handle(H5Tget_super(type)));
  const auto has = [&](const char* name, char wanted) {
    char value = 0;
    return H5Tenum_valueof(type, name, &value) >= 0 && value == wanted;
  };
  if (H5Tget_size(type) == 1 && H5Tget_nmembers(type) == 2 && has("FALSE", 0) && has("TRUE", 1))
    element.dtype = DType::boolean;
  return element;
}

Element compound_of(hid_t type) {
  const Element record{Content::other, "a compound type"};
  if (H5Tget_nmembers(type) != 2) return record;
  const auto has = [&](const char* real, const char* imaginary) {
    return H5Tget_member_index(type, real) == 0 && H5Tget_member_index(type, imaginary) == 1;
  };
  const Handle first(H5Tget_member_type(type, 0));
  const std::size_t half = H5Tget_size(first);
  if ((!has("r", "i") && !has("real", "imag")) || H5Tget_size(type) != 2 * half ||
      H5Tget_member_offset(type, 0) != 0 || H5Tget_member_offset(type, 1) != half ||
      H5Tequal(first, Handle(H5Tget_member_type(type, 1))) <= 0)
    return record;
  const Element part = number_of(first);
  if (part.content != Content::numbers) return record;
  return {Content::complex, "a complex number", part.dtype, part.is_big_endian};
}

Element element_of(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_BITFIELD:
    case H5T_FLOAT:
      return number_of(type);
    case H5T_ENUM:
      return enum_of(type);
    case H5T_COMPOUND:
      return compound_of(type);
    case H5T_STRING:
      return {Content::text, "text"};
    case H5T_OPAQUE: {
      const auto dtype = integer_of(H5Tget_size(type), false);
      return {dtype ? Content::opaque : Content::other, "an opaque type",
              dtype.value_or(DType::u8)};
    }
    case H5T_REFERENCE:
      return {H5Tequal(type, H5T_STD_REF_OBJ) > 0 ? Content::references : Content::other,
              "a reference"};
    case H5T_VLEN:
      return {Content::other, "a list of variable length"};
    case H5T_ARRAY:
      return {Content::other, "an array type"};
    default:
      return {Content::other, "an unknown type"};
  }
}

/// Empty if the file does not say what unwritten elements are.
std::string fill_of(hid_t settings, hid_t type) {
  H5D_fill_value_t state{};
  H5D_fill_time_t time{};
  checked(H5Pfill_value_defined(settings, &state));
  checked(H5Pget_fill_time(settings, &time));
  if (state == H5D_FILL_VALUE_UNDEFINED || time == H5D_FILL_TIME_NEVER) return {};
  std::string fill(H5Tget_size(type), '\0');
  if (state == H5D_FILL_VALUE_USER_DEFINED) checked(H5Pget_fill_value(settings, type, fill.data()));
  return fill;
}

void refuse(std::string_view reason, Record& out) {
  out.numbers(Layout::refused);
  out.text(reason);
}

Record filters_of(hid_t settings) {
  Record filters;
  for (const int count = checked(H5Pget_nfilters(settings)); std::cmp_less(filters.items, count);) {
    unsigned flags = 0, first_setting = 0;
    std::size_t room = 1;
    const H5Z_filter_t id =
        checked(H5Pget_filter2(settings, static_cast<unsigned>(filters.items++), &flags, &room,
                               &first_setting, 0, nullptr, nullptr));
    filters.numbers(id, first_setting);
  }
  return filters;
}

void describe_chunks(hid_t dataset, hid_t settings, hid_t space, const Dimensions& shape,
                     Record& out) {
  Dimensions size(shape.size());
  const int rank = static_cast<int>(shape.size());
  if (checked(H5Pget_chunk(settings, rank, size.data())) != rank || std::ranges::count(size, 0) > 0)
    fail("its chunks do not suit its shape");
  std::uint64_t cells = 1;
  for (int d = 0; d < rank; ++d) {
    const std::uint64_t along = (shape[d] - 1) / size[d] + 1;
    if (along > max_chunks / cells) return refuse("it has over a million chunks", out);
    cells *= along;
  }
  unsigned options = 0;
  hsize_t written = 0;
  checked(H5Pget_chunk_opts(settings, &options));
  checked(H5Dget_num_chunks(dataset, space, &written));

  Record chunks;
  Dimensions start(rank, 0);
  for (std::uint64_t cell = 0; cell < cells && written > 0; ++cell) {
    if (cell % 1024 == 0) note_progress();
    bool is_partial = false;
    for (int d = 0; d < rank; ++d) is_partial |= size[d] > shape[d] - start[d];
    if (const auto chunk = locate_chunk(dataset, start.data())) {
      const bool is_raw = is_partial && (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;
      ++chunks.items;
      chunks.numbers(cell, chunk->offset, chunk->size, is_raw ? ~0U : chunk->skipped_filters);
    }
    for (int d = rank - 1; d >= 0 && (start[d] += size[d]) >= shape[d]; --d) start[d] = 0;
  }
  // Otherwise a chunk that damage hides would read as the fill value.
  if (chunks.items != written && chunks.items != cells) fail("some of its chunks cannot be found");
  out.numbers(Layout::chunked);
  out.list(size);
  out.append_list(filters_of(settings));
  out.append_list(chunks);
}

void describe_storage(hid_t dataset, hid_t settings, hid_t type, hid_t space,
                      const Dimensions& shape, Record& out) {
  const std::uint64_t count = checked(H5Sget_simple_extent_npoints(space));
  const H5D_layout_t layout = H5Pget_layout(settings);
  if (count == 0) return out.numbers(Layout::unwritten);
  if (layout == H5D_CHUNKED) return describe_chunks(dataset, settings, space, shape, out);
  const hsize_t stored = H5Dget_storage_size(dataset);
  if (layout == H5D_COMPACT) {
    if (count > max_compact_bytes || count * H5Tget_size(type) != stored)
      fail("its size does not suit its shape");
    std::string bytes(stored, '\0');
    checked(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    out.numbers(Layout::compact);
    out.text(bytes);
    return;
  }
  // After a user block, H5Dget_offset gives an address even where there is none.
  H5D_space_status_t status{};
  checked(H5Dget_space_status(dataset, &status));
  if (status == H5D_SPACE_STATUS_NOT_ALLOCATED) return out.numbers(Layout::unwritten);
  out.numbers(Layout::contiguous, H5Dget_offset(dataset), stored);
}

std::vector<hobj_ref_t> references_of(hid_t dataset, hid_t space) {
  const std::uint64_t count = checked(H5Sget_simple_extent_npoints(space));
  if (count > 16 * max_chunks) fail("it has too many references");
  std::vector<hobj_ref_t> references(count);
  if (count > 0)
    checked(H5Dread(dataset, H5T_STD_REF_OBJ, H5S_ALL, H5S_ALL, H5P_DEFAULT, references.data()));
  return references;
}

void describe_element(const Element& element, Record& out) {
  out.numbers(element.content);
  out.text(element.description);
  out.numbers(element.dtype, element.is_big_endian);
}

void describe_refused(const Element& element, std::string_view reason, Record& out) {
  describe_element(element, out);
  out.numbers(0, 0, 0);  // no dimensions, references or fill value
  refuse(reason, out);
}

}  // namespace

void describe_newer_dataset(Record& out) {
  describe_refused({Content::other, "an unknown type"},
                   "its type or its layout is in a later encoding than HDF5 " H5_PACKAGE_VERSION
                   " reads, such as libver=\"latest\" writes. Save it again without that setting",
                   out);
}

void describe_dataset(hid_t dataset, Record& out) {
  const Handle settings(H5Dget_create_plist(dataset));
  // Even to ask for the shape of a virtual dataset is to open its sources.
  if (checked(H5Pget_layout(settings)) == H5D_VIRTUAL) {
    return describe_refused({Content::other, "a virtual dataset"},
                            "it is a virtual dataset, made of other datasets", out);
  }
  if (checked(H5Pget_external_count(settings)) > 0) {
    return describe_refused({Content::other, "in external storage"},
                            "its values are in external storage, outside the file", out);
  }
  const Handle type(H5Dget_type(dataset));
  const Handle space(H5Dget_space(dataset));
  const bool is_null = H5Sget_simple_extent_type(space) == H5S_NULL;
  const Element element = is_null ? Element{Content::nothing, "nothing"} : element_of(type);
  Dimensions shape(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, shape.data(), nullptr));

  describe_element(element, out);
  out.list(shape);
  out.list(element.content == Content::references ? references_of(dataset, space)
                                                  : std::vector<hobj_ref_t>());
  if (has_values(element.content)) {
    out.text(fill_of(settings, type));
    describe_storage(dataset, settings, type, space, shape, out);
  } else {
    out.text({});
    refuse({}, out);
  }
}

}  // namespace tensorkeep::hdf5::lister
