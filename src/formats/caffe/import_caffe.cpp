#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/format.hpp"
#include "formats/numbers.hpp"

namespace tensorkeep {
namespace {

/// The fields of a NetParameter.
constexpr std::uint32_t layers_field = 100;
constexpr std::uint32_t old_layers_field = 2;

/// The fields of a BlobProto. 1 to 4 are its old shape, and the raw ones are from NVIDIA's Caffe.
enum BlobField : std::uint8_t {
  floats = 5,
  float_gradients = 6,
  shape_field = 7,
  doubles = 8,
  double_gradients = 9,
  raw_type = 10,
  raw_values = 12,
  raw_gradients = 13,
};

/// A layer of any of the three generations, which number their fields differently.
struct Layer {
  Message message;
  std::uint32_t name_field;
  std::uint32_t type_field;
  std::uint32_t blobs_field;
};

Layer layer_of(std::uint64_t field, const Message& message) {
  if (field == layers_field) return {message, 1, 2, 7};
  if (message.range(1)) return {message.message(1), 1, 2, 50};  // V0, inside a V1
  return {message, 4, 5, 6};
}

/// As in Caffe, the old four dimensions count if any is there.
Shape shape_of(const Message& blob) {
  const bool is_old = blob.has(1) || blob.has(2) || blob.has(3) || blob.has(4);
  Shape shape = is_old ? Shape{blob.integer(1), blob.integer(2), blob.integer(3), blob.integer(4)}
                       : blob.message(shape_field).integers(1);
  constexpr std::size_t max_rank = 32;
  if (shape.size() > max_rank ||
      std::ranges::any_of(shape, [](std::uint64_t size) { return size >> 63U != 0; }))
    fail_damaged("its shape is damaged");
  return shape;
}

Tensor values_of(const Message& blob) {
  if (const auto raw = blob.range(raw_values)) {
    constexpr std::array dtypes{DType::f64, DType::f32, DType::f16};
    const std::uint64_t code = blob.integer(raw_type, dtypes.size());
    if (code >= dtypes.size())
      fail(ErrorCode::unsupported, "its raw values are of no known type. Save it with floats");
    return shaped(stored_tensor({DType::u8, {raw->size}}, blob.source(), raw->offset),
                  {dtypes[code], shape_of(blob)});
  }
  const Tensor wide = fixed_numbers(blob, doubles, DType::f64);
  const Tensor values = wide.bytes() > 0 ? wide : fixed_numbers(blob, floats, DType::f32);
  return shaped(values, {values.dtype(), shape_of(blob)});
}

void import_layer(const Layer& layer, Collector& out) {
  const std::string name = layer.message.text(layer.name_field);
  std::size_t place = 0;
  layer.message.for_each(layer.blobs_field, [&](const Message& blob) {
    const std::string path = fmt::format("{}.{}", name, place++);
    if (std::ranges::all_of(blob.fields(),
                            [](const Message::Field& field) { return field.range.size == 0; }))
      return out.skip(path, "an empty blob");
    out.add(path, [&] { return values_of(blob); });
    if (blob.has(float_gradients) || blob.has(double_gradients) || blob.has(raw_gradients))
      out.skip(path + ".diff", "gradients");
  });
}

/// A net has its name and a few settings, and then a layer with a name and a type.
bool probe(const Probe& file) {
  constexpr int most_settings = 64;
  Cursor cursor(file.source);
  for (int at = 0; at < most_settings && cursor.remaining() > 0; ++at) {
    const std::uint64_t tag = cursor.varint();
    const std::uint64_t number = tag >> 3U;
    const auto wire = static_cast<Message::Wire>(tag & 7U);
    if (number == 0 || number > layers_field || (number == 1 && at > 0)) return false;
    if (wire == Message::Wire::varint && number > 3) {
      cursor.varint();
    } else if (wire != Message::Wire::bytes) {
      return false;
    } else if (const Range range = cursor.skip(cursor.varint());
               number == layers_field || number == old_layers_field) {
      const Layer layer = layer_of(number, Message(file.source, range));
      const Range name = layer.message.range(layer.name_field).value_or(Range());
      return name.size > 0 && name.size < kib && layer.message.has(layer.type_field) &&
             is_utf8(layer.message.text(layer.name_field)) &&
             (number == layers_field || layer.type_field == 2 ||
              layer.message.integer(layer.type_field) > 0);
    }
  }
  return false;
}

void import_file(const SourcePtr& source, Collector& out) {
  const Message net(source);
  if (!net.range(layers_field) && !net.range(old_layers_field))
    fail_damaged("it has no layers, so it is cut off or is no net");
  for (const std::uint32_t field : {old_layers_field, layers_field})
    net.for_each(field, [&](const Message& layer) { import_layer(layer_of(field, layer), out); });
}

}  // namespace

extern const Format caffe_format{.name = "caffe",
                                 .summary = "Caffe models",
                                 .endings = ".caffemodel",
                                 .probe = probe,
                                 .import = import_file,
                                 .find_code = code::find_in_caffe};

}  // namespace tensorkeep
