#include "formats/pickle/tensors.hpp"

#include <array>
#include <utility>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/numpy/pickled_arrays.hpp"
#include "formats/torch/layouts.hpp"
#include "formats/views.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::string_view rebuild = "torch._utils._rebuild_";
constexpr std::string_view from_bytes = "torch.storage._load_from_bytes";
constexpr unsigned max_wrappers = 8;
constexpr std::size_t absent = 99;

constexpr auto refusals = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"sparse", "it is a sparse tensor. Save its `.to_dense()`"},
    {"qtensor", "it is a quantized torch tensor. Save its `.dequantize()`"},
    {"meta", "it is on the meta device, and has no values"},
    {"nested", "it is a nested tensor. Save its `.unbind()`"},
    {"wrapper", "it is a subclass such as DTensor, which wraps other tensors. Save a plain one"},
});

bool is_parameter_class(std::string_view name) {
  return name == "torch.nn.parameter.Parameter" || name == "torch.autograd.variable.Variable";
}

bool is_subclass_maker(std::string_view name) {
  return name.starts_with("torch._tensor._rebuild_from_type") ||
         name == "torch.tensor._rebuild_from_type";
}

}  // namespace

std::string dtype_name_from(Value dtype) {
  const std::string name = dtype.global_name();
  if (!name.starts_with("torch.")) fail_field("dtype");
  return name.substr(name.find('.') + 1);
}

bool has_flag(Value flags, std::string_view name) {
  for (std::size_t index = 0; index < std::min<std::size_t>(flags.pair_count(), 16); ++index) {
    if (flags.key(index).text() == name) return flags.value(index).integer().value_or(0) != 0;
  }
  return false;
}

bool is_tensor_class(std::string_view name) {
  return name.starts_with("torch.") && name.ends_with("Tensor") && name.rfind('.') == 5;
}

bool is_tensor(Value value) {
  if (value.kind() == Kind::persistent) {
    return value[0][0].text() == "storage" || value[0].is_string() || value[0].integer();
  }
  if (value.kind() != Kind::object) return false;
  const std::string maker = maker_of(value);
  return maker.starts_with(rebuild) || maker == from_bytes || is_subclass_maker(maker) ||
         is_parameter_class(maker) || is_tensor_class(maker) || numpy::is_numeric_array(value);
}

Tensor TensorReader::read(Value value, unsigned depth) {
  if (depth > max_wrappers) fail_field("data, only wrappers of itself");
  const std::string maker = maker_of(value);
  if (value.kind() == Kind::persistent || maker == from_bytes) {
    const torch::Storage found = storage(value);
    const std::uint64_t count = found.source->size() / found.type.element_bytes;
    return view_of(found, found.type.dtype, found.view.value_or(torch::View{0, {count}, {1}}));
  }
  if (numpy::is_numeric_array(value)) return numpy::pickled_array(value, strings_);
  // In old files, a state replaces the values that a tensor was made with.
  const Value state = value.state();
  if (state.kind() == Kind::tuple && state.size() == 5) return read(state[0], depth + 1);
  if (state.kind() == Kind::tuple && state.size() == 4) return strided(state, absent, absent);
  return call(maker, value.arguments(), depth);
}

Tensor TensorReader::call(const std::string& maker, Value arguments, unsigned depth) {
  if (depth > max_wrappers) fail_field("data, only wrappers of itself");
  if (is_subclass_maker(maker)) return call(arguments[0].global_name(), arguments[2], depth + 1);
  const std::string kind = maker.starts_with(rebuild) ? maker.substr(rebuild.size()) : "";
  if (kind == "tensor") return strided(arguments, absent, absent);
  if (kind == "tensor_v2") return strided(arguments, absent, 6);
  if (kind == "tensor_v3") return strided(arguments, 6, 7);
  if (kind.starts_with("parameter") || (is_parameter_class(maker) && arguments.size() > 0)) {
    return read(arguments[0], depth + 1);
  }
  if (kind.starts_with("device_tensor_from_") || kind == "xla_tensor") {
    // NumPy has no bfloat16, so such a tensor travels as float32.
    const Tensor carried = read(arguments[0], depth + 1);
    const DType dtype = dtype_called(dtype_name_from(arguments[1]));
    if (carried.dtype() != dtype && !(is_wide_float(dtype) && is_wide_float(carried.dtype()))) {
      fail_field("dtype");
    }
    return cast(carried, dtype);
  }
  for (const auto& [start, refusal] : refusals) {
    if (kind.starts_with(start)) fail(ErrorCode::unsupported, "{}", refusal);
  }
  if (maker.empty()) fail_field("data");
  fail(ErrorCode::unsupported, "it is made by {}, which is not known. Save a plain tensor",
       quote(maker));
}

Tensor TensorReader::strided(Value arguments, std::size_t dtype_at, std::size_t flags_at) {
  const torch::Storage found = storage(arguments[0]);
  const torch::View view{size_from(arguments[1], "offset"), sizes_from(arguments[2], "shape"),
                         sizes_from(arguments[3], "strides")};
  const std::string dtype =
      dtype_at == absent ? std::string(found.type.dtype) : dtype_name_from(arguments[dtype_at]);
  const bool negated = has_flag(arguments[flags_at], "neg");
  const bool conjugated = has_flag(arguments[flags_at], "conj");
  return with_signs_flipped(view_of(found, dtype, view), negated, negated != conjugated);
}

torch::Storage TensorReader::storage(Value value) {
  if (maker_of(value) == from_bytes) return nested_storage(strings_.of(value.arguments()[0]));
  if (value.kind() != Kind::persistent) fail_field("storage");
  if (!find_storage_) {
    fail(ErrorCode::unsupported, "its data is outside this pickle. Open the whole checkpoint");
  }
  return find_storage_(value[0]);
}

/// Outside `torch.save`, a storage pickles itself as the bytes of a checkpoint of its own.
torch::Storage TensorReader::nested_storage(const std::shared_ptr<const Source>& bytes) {
  if (const auto found = nested_.find(bytes.get()); found != nested_.end()) return found->second;
  const torch::Saved saved = torch::read_stream_layout(bytes, imports_);
  const Value root(saved.graph, saved.graph.root);
  if (root.kind() != Kind::persistent) fail_field("storage");
  return nested_[bytes.get()] = saved.find_storage(root[0]);
}

}  // namespace tensorkeep::pickle
