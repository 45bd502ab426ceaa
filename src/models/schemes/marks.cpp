#include "models/schemes/marks.hpp"

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/schemes/settings.hpp"

namespace tensorkeep::quant {
namespace {

constexpr std::uint64_t max_mark_bytes = 64 * kib;

// The other formats are of integers, and may rotate their weights.
constexpr Words comfy_formats = "float8_e4m3fn float8_e5m2 mxfp8 nvfp4";

std::string format_of(const JsonDocument& json, Json layer) {
  std::string format(layer.is_string() ? json.text(layer, "format")
                                       : json.text_or(layer, "format"));
  if (!format.empty() && !comfy_formats.contains(format)) {
    fail(ErrorCode::unsupported,
         "ComfyUI's format {} is not supported. Only its FP8, MXFP8 and NVFP4 are", quote(format));
  }
  check_keys(layer, {"format full_precision_matrix_mult num_experts convrot=false"}, "ComfyUI");
  return format;
}

}  // namespace

bool is_mark(std::string_view name) {
  const std::string_view leaf = split_module(name).second;
  return leaf == scaled_mark || leaf == layer_mark;
}

std::optional<MarkedFormats> read_marks(const Checkpoint& checkpoint) {
  std::optional<MarkedFormats> formats;
  if (checkpoint.metadata && checkpoint.metadata->contains(layers_mark)) {
    const JsonDocument json(checkpoint.metadata->at(layers_mark), layers_mark, ErrorCode::corrupt);
    formats.emplace();
    for (const auto layer : json.object(json.field(json.root(), "layers"), "layers")) {
      const std::string module(layer.key);
      (*formats)[module] =
          with_tensor(module + ".weight", [&] { return format_of(json, layer.value); });
    }
  }
  for (const NamedTensor& entry : checkpoint.tensors) {
    if (!is_mark(entry.name)) continue;
    if (!formats) formats.emplace();
    if (!entry.name.ends_with(layer_mark)) continue;
    with_tensor(entry.name, [&] {
      std::string text(std::min(entry.tensor.bytes(), max_mark_bytes), '\0');
      entry.tensor.read_bytes(0, std::as_writable_bytes(std::span(text)));
      const JsonDocument json(text, "ComfyUI's mark", ErrorCode::corrupt);
      (*formats)[std::string(split_module(entry.name).first)] = format_of(json, json.root());
    });
  }
  return formats;
}

}  // namespace tensorkeep::quant
