#include <algorithm>
#include <array>

#include "core/base/dtype_names.hpp"
#include "formats/to_torch/state_pickler.hpp"

// The names that torch 2.13 takes with `weights_only=True`, as far as a state can need them.
namespace tensorkeep::to_torch {
namespace {

// clang-format off
constexpr auto torch_constants = std::to_array<std::string_view>({
    "complex32", "complex128", "float4_e2m1fn_x2",
    "qint8", "qint32", "quint8", "quint4x2", "quint2x4",
    "bits8", "bits16", "bits1x8", "bits2x4", "bits4x2",
    "int1", "int2", "int3", "int4", "int5", "int6", "int7",
    "uint1", "uint2", "uint3", "uint4", "uint5", "uint6", "uint7",
    "per_tensor_affine", "per_tensor_symmetric", "per_channel_affine", "per_channel_symmetric",
    "per_channel_affine_float_qparams",
    "Size", "Tensor", "device",
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor",
    "HalfTensor", "IntTensor", "LongTensor", "ShortTensor",
});
constexpr auto allowed_classes = std::to_array<std::string_view>({
    "builtins:bytearray", "builtins:complex", "builtins:set",
    "collections:Counter", "collections:OrderedDict", "torch.nn.parameter:Parameter",
});
constexpr auto rebuilt_kinds = std::to_array<std::string_view>({
    "tensor", "tensor_v2", "tensor_v3", "qtensor", "sparse_tensor", "nested_tensor",
    "meta_tensor_no_storage", "device_tensor_from_cpu_tensor", "parameter",
});
constexpr auto allowed_functions = std::to_array<std::string_view>({
    "_codecs:encode",
    "torch._tensor:_rebuild_from_type_v2",
    "torch._utils:_rebuild_device_tensor_from_numpy",
    "torch._utils:_rebuild_parameter_with_state",
    "torch._utils:_rebuild_wrapper_subclass",
    "torch.serialization:_get_layout",
});
// clang-format on

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

std::string dotted(std::string_view name) {
  std::string text(name);
  text[text.find(':')] = '.';
  return text;
}

bool is_torch_constant(std::string_view name) {
  constexpr std::string_view start = "torch:";
  if (!name.starts_with(start)) return is_among(allowed_classes, name);
  name.remove_prefix(start.size());
  return from_framework_name(name) || is_among(torch_constants, name);
}

bool is_tensor_maker(std::string_view name) {
  constexpr std::string_view start = "torch._utils:_rebuild_";
  return name.starts_with(start) && is_among(rebuilt_kinds, name.substr(start.size()));
}

bool is_allowed_by_torch(std::string_view name) {
  return is_torch_constant(name) || is_tensor_maker(name) || is_among(allowed_functions, name);
}

}  // namespace tensorkeep::to_torch
