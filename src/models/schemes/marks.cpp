#include "models/schemes/marks.hpp"

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/schemes/settings.hpp"

namespace tensorkeep::quant {
namespace {

constexpr std::uint64_t max_mark_bytes = 64 * kib;

// The other formats rotate their weights, or shuffle their scales for a GPU.
constexpr Words layer_keys =
    "format=float8_e4m3fn format=float8_e5m2 full_precision_matrix_mult num_experts convrot=false";

void check_layer(Json layer) {
  if (layer.is_string()) {
    if (layer_keys.contains(fmt::format("format={}", layer.get_string().value()))) return;
    fail(ErrorCode::unsupported, "ComfyUI's format {} is not supported. Only its FP8 formats are",
         quote(layer.get_string().value()));
  }
  check_keys(layer, {layer_keys}, "ComfyUI");
}

}  // namespace

bool is_mark(std::string_view name) {
  const std::string_view leaf = split_module(name).second;
  return leaf == scaled_mark || leaf == layer_mark;
}

bool read_marks(const Checkpoint& checkpoint) {
  bool is_marked = false;
  if (checkpoint.metadata && checkpoint.metadata->contains(layers_mark)) {
    const JsonDocument json(checkpoint.metadata->at(layers_mark), layers_mark, ErrorCode::corrupt);
    for (const auto [module, layer] : json.object(json.field(json.root(), "layers"), "layers"))
      with_tensor(std::string(module) + ".weight", [value = layer] { check_layer(value); });
    is_marked = true;
  }
  for (const NamedTensor& entry : checkpoint.tensors) {
    if (!is_mark(entry.name)) continue;
    is_marked = true;
    if (!entry.name.ends_with(layer_mark)) continue;
    with_tensor(entry.name, [&] {
      std::string text(std::min(entry.tensor.bytes(), max_mark_bytes), '\0');
      entry.tensor.read_bytes(0, std::as_writable_bytes(std::span(text)));
      check_layer(JsonDocument(text, "ComfyUI's mark", ErrorCode::corrupt).root());
    });
  }
  return is_marked;
}

}  // namespace tensorkeep::quant
