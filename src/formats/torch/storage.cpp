#include "formats/torch/storage.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/dtype_names.hpp"
#include "core/base/text.hpp"
#include "formats/containers/window.hpp"
#include "formats/views.hpp"

namespace tensorkeep::torch {
namespace {

constexpr auto storage_types = std::to_array<StorageClass>({
    {"torch.FloatStorage", {"float32", 4}},
    {"torch.BFloat16Storage", {"bfloat16", 2}},
    {"torch.HalfStorage", {"float16", 2}},
    {"torch.DoubleStorage", {"float64", 8}},
    {"torch.LongStorage", {"int64", 8}},
    {"torch.IntStorage", {"int32", 4}},
    {"torch.ShortStorage", {"int16", 2}},
    {"torch.CharStorage", {"int8", 1}},
    {"torch.ByteStorage", {"uint8", 1}},
    {"torch.BoolStorage", {"bool", 1}},
    {"torch.ComplexFloatStorage", {"complex64", 8}},
    {"torch.ComplexDoubleStorage", {"complex128", 16}},
    {"torch.QInt8Storage", {"qint8", 1}},
    {"torch.QUInt8Storage", {"quint8", 1}},
    {"torch.QInt32Storage", {"qint32", 4}},
    {"torch.QUInt4x2Storage", {"quint4x2", 1}},
    {"torch.QUInt2x4Storage", {"quint2x4", 1}},
    {"torch.storage.UntypedStorage", {"uint8", 1}},
    {"torch.UntypedStorage", {"uint8", 1}},
});

void check_inside(const Storage& storage, const View& view, std::uint64_t element_bytes) {
  std::uint64_t last = view.offset;
  for (std::size_t d = 0; d < view.shape.size(); ++d) {
    last = checked_add(last, checked_mul(view.shape[d] - 1, view.strides[d]));
  }
  const std::uint64_t count = storage.source->size() / element_bytes;
  if (last < count) return;
  throw make_error(
      ErrorCode::corrupt,
      "its view reaches element {}, outside its storage of {}. Download or save it again",
      with_commas(last), with_commas(count))
      .in_file(storage.source->name());
}

}  // namespace

StorageType storage_type(pickle::Value type) {
  const std::string name = type.global_name();
  for (const auto& [known, meaning] : storage_types) {
    if (name == known) return meaning;
  }
  if (name.empty()) pickle::fail_field("type of storage");
  fail(ErrorCode::unsupported, "its storage is a {}, which is not known", quote(name));
}

const StorageClass* find_storage_class(std::string_view dtype) {
  const auto* found = std::ranges::find(storage_types, dtype,
                                        [](const StorageClass& each) { return each.second.dtype; });
  return found != storage_types.end() ? found : nullptr;
}

std::string key_from(pickle::Value key) {
  if (const auto number = key.integer()) return std::to_string(*number);
  if (key.text().empty() || key.text().size() > kib) pickle::fail_field("key of a storage");
  return std::string(key.text());
}

std::string device_from(pickle::Value location) {
  return location.is_string() && location.length() <= 100 ? as_utf8(location.text()) : "";
}

Storage part_of(Storage storage, std::uint64_t first, std::uint64_t count) {
  const std::uint64_t size = storage.type.element_bytes;
  if (!storage.whole) storage.whole = storage.source;
  storage.start += first * size;
  storage.source = window(storage.source, {checked_mul(first, size), checked_mul(count, size)},
                          storage.source->name());
  return storage;
}

Tensor view_of(const Storage& storage, std::string_view dtype, const View& view) {
  if (view.strides.size() != view.shape.size()) pickle::fail_field("strides");
  const bool is_f4_pairs = dtype == "float4_e2m1fn_x2" && !view.shape.empty();
  TensorType type{is_f4_pairs ? DType::u8 : dtype_called(dtype), view.shape};
  const std::uint64_t size = dtype_bits(type.dtype) / 8;

  StridedLayout layout{storage.source, 0, std::vector<std::int64_t>(view.shape.size()),
                       storage.byte_order};
  if (type.elements() > 0) {
    check_inside(storage, view, size);
    layout.offset = view.offset * size;
    for (std::size_t d = 0; d < view.shape.size(); ++d) {
      if (view.shape[d] > 1) layout.strides[d] = static_cast<std::int64_t>(view.strides[d] * size);
    }
  }
  Tensor tensor = with_crc_check(strided_tensor(type, std::move(layout)), storage.member);
  if (!is_f4_pairs) return tensor;
  type.shape.back() = checked_mul<std::uint64_t>(type.shape.back(), 2);
  return reinterpret(tensor, {DType::f4, type.shape});
}

}  // namespace tensorkeep::torch
