#include "formats/state/from_pickle_tensors.hpp"

#include <utility>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "formats/numpy/pickled_arrays.hpp"
#include "formats/state/from_pickle_names.hpp"
#include "formats/state/from_pickle_scalars.hpp"
#include "formats/views.hpp"

namespace tensorkeep::state::unpickling {
namespace {

constexpr std::string_view tensor_class = "torch:Tensor";
constexpr std::string_view parameter_class = "torch.nn.parameter:Parameter";
constexpr unsigned max_tensor_wrappers = 8;

bool is_set_flag(Value flag) { return flag.integer().value_or(0) != 0; }

/// None, or a dict with nothing in it.
bool holds_nothing(Value value) {
  const bool is_mapping =
      value.kind() == Kind::dict || pickle::maker_of(value) == "collections.OrderedDict";
  const Value given = value.arguments()[0];
  return value.kind() == Kind::none ||
         (is_mapping && value.pair_count() + given.size() + given.pair_count() == 0);
}

std::string device_unless_cpu(std::string device) {
  if (device.find_first_not_of("abcdefghijklmnopqrstuvwxyz_:0123456789") != std::string::npos)
    pickle::fail_field("device");
  return device == "cpu" ? "" : std::move(device);
}

const Source* identity_of(const torch::Storage& storage) {
  return storage.whole ? storage.whole.get() : storage.source.get();
}

/// Its bytes, little-endian.
Leaf raw_storage(const torch::Storage& storage) {
  const std::uint64_t size = storage.source->size();
  if (size % storage.type.element_bytes != 0) pickle::fail_field("size of a storage");
  const bool is_swapped = storage.byte_order != std::endian::little;
  const std::uint64_t parts = storage.type.dtype.starts_with("complex") ? 2 : 1;
  const std::uint64_t word = is_swapped ? storage.type.element_bytes / parts : 1;
  Tensor words = view_of(storage, fmt::format("uint{}", 8 * word), {0, {size / word}, {1}});
  return {.values = word == 1 ? std::move(words) : reinterpret(words, {DType::u8, {size}}),
          .placement = Placement{identity_of(storage), storage.start, 1, {size}, {1}},
          .device = device_unless_cpu(storage.device),
          .storage_dtype = storage.type.dtype};
}

std::optional<Leaf> strided_leaf(const torch::Storage& storage, std::string_view dtype,
                                 torch::View view, bool negated = false, bool conjugated = false) {
  const bool is_f4_pairs = dtype == "float4_e2m1fn_x2" && !view.shape.empty();
  const auto known = is_f4_pairs ? DType::u8 : from_framework_name(dtype);
  if (!known || ((negated || conjugated) && !is_wide_float(*known) && *known != DType::c64))
    return std::nullopt;
  const std::uint64_t size = dtype_bits(*known) / 8;
  Tensor values = with_signs_flipped(view_of(storage, dtype, view), negated, negated != conjugated);
  return Leaf{.values = std::move(values),
              .placement = Placement{identity_of(storage), storage.start + view.offset * size, size,
                                     std::move(view.shape), std::move(view.strides), negated,
                                     conjugated, storage, std::string(dtype)},
              .device = device_unless_cpu(storage.device)};
}

class TensorFinder {
 public:
  explicit TensorFinder(pickle::TensorReader& reader) : reader_(reader) {}

  std::optional<FoundTensor> find(Value value) {
    if (++depth_ > max_tensor_wrappers) return std::nullopt;
    const std::string maker = pickle::maker_of(value);
    if (value.kind() == Kind::persistent || maker == "torch.storage._load_from_bytes") {
      const torch::Storage storage = reader_.storage(value);
      // The tar layout keeps whole tensors outside its pickle.
      if (storage.view) return alone(strided_leaf(storage, storage.type.dtype, *storage.view));
      return alone(raw_storage(storage));
    }
    if (value.size() + value.pair_count() > 0) return std::nullopt;
    if (!maker.starts_with("torch.")) return alone(of_jax(value));
    if (maker == "torch.nn.parameter.Parameter") return alone(called_variable(value, true));
    if (maker == "torch.autograd.variable.Variable") return alone(called_variable(value, false));
    if (pickle::is_tensor_class(maker) && value.state().size() == 4)
      return alone(strided(value.state(), false));
    if (value.state().kind() != Kind::none) return std::nullopt;

    const Value given = value.arguments();
    if (maker == "torch._utils._rebuild_parameter") return alone(parameter(given));
    if (maker == "torch._utils._rebuild_parameter_with_state")
      return with_class(parameter(given), std::string(parameter_class), given[3]);
    if (maker == "torch._tensor._rebuild_from_type_v2" ||
        maker == "torch._tensor._rebuild_from_type" || maker == "torch.tensor._rebuild_from_type") {
      const auto name = imported_name(given[1]);
      if (!name) return std::nullopt;
      return with_class(rebuilt(given[0].global_name(), given[2]), *name, given[3]);
    }
    if (maker.starts_with("torch._utils._rebuild_device_tensor_from_") ||
        maker == "torch._utils._rebuild_xla_tensor")
      return alone(carried_on_cpu(value));
    return alone(rebuilt(maker, given));
  }

 private:
  static std::optional<FoundTensor> alone(std::optional<Leaf> leaf) {
    if (!leaf) return std::nullopt;
    return FoundTensor{std::move(*leaf)};
  }

  static std::optional<FoundTensor> with_class(std::optional<Leaf> leaf, std::string name,
                                               Value state) {
    const bool has_state = !holds_nothing(state);
    if (!leaf || (!has_state && name == (leaf->is_parameter ? parameter_class : tensor_class)))
      return alone(std::move(leaf));
    leaf->is_parameter = false;  // the class says so
    return FoundTensor{std::move(*leaf), std::move(name),
                       has_state ? std::optional(state) : std::nullopt};
  }

  std::optional<Leaf> of_jax(Value value) {
    if (value.state().kind() != Kind::none) return std::nullopt;
    auto values = numpy::jax_array(value, reader_.strings());
    if (!values) return std::nullopt;
    return Leaf{.values = std::move(*values),
                .has_weak_type = pickle::has_flag(value.arguments()[3], "weak_type")};
  }

  /// A storage, an offset, a shape and strides; whether it requires a gradient, and its hooks; its
  /// dtype, unless the storage says that; and flags.
  std::optional<Leaf> strided(Value given, bool has_dtype) {
    if (!holds_nothing(given[5])) return std::nullopt;
    const torch::Storage storage = reader_.storage(given[0]);
    const std::string dtype =
        has_dtype ? pickle::dtype_name_from(given[6]) : std::string(storage.type.dtype);
    const Value flags = given[has_dtype ? 7 : 6];
    auto leaf =
        strided_leaf(storage, dtype,
                     {pickle::size_from(given[1], "offset"), pickle::sizes_from(given[2], "shape"),
                      pickle::sizes_from(given[3], "strides")},
                     pickle::has_flag(flags, "neg"), pickle::has_flag(flags, "conj"));
    if (leaf) leaf->requires_grad = is_set_flag(given[4]);
    return leaf;
  }

  std::optional<Leaf> rebuilt(std::string_view maker, Value given) {
    if (maker == "torch._utils._rebuild_tensor_v3") return strided(given, true);
    if (maker == "torch._utils._rebuild_tensor_v2" || maker == "torch._utils._rebuild_tensor")
      return strided(given, false);
    return std::nullopt;
  }

  std::optional<Leaf> wrapped(Value data, bool is_parameter, bool requires_grad, Value hooks) {
    auto found = holds_nothing(hooks) ? find(data) : std::nullopt;
    if (!found || !found->class_name.empty() || !found->leaf.storage_dtype.empty())
      return std::nullopt;
    found->leaf.is_parameter = is_parameter;
    found->leaf.requires_grad = requires_grad;
    return std::move(found->leaf);
  }

  std::optional<Leaf> parameter(Value given) {
    return wrapped(given[0], true, is_set_flag(given[1]), given[2]);
  }

  /// Until torch 0.4.1 the class was called, and a state could replace what it was given.
  std::optional<Leaf> called_variable(Value value, bool is_parameter) {
    const Value given = value.arguments();
    const Value state = value.state();
    if (state.size() == 5) return wrapped(state[0], is_parameter, is_set_flag(state[3]), state[2]);
    if (state.size() == 3) return wrapped(given[0], is_parameter, is_set_flag(state[0]), state[2]);
    if (state.kind() != Kind::none) return std::nullopt;
    return wrapped(given[0], is_parameter, given.size() > 1 ? is_set_flag(given[1]) : is_parameter,
                   state);
  }

  /// A tensor of a device with no storages, such as XLA: its values, dtype, device and gradient.
  std::optional<Leaf> carried_on_cpu(Value value) {
    const Value given = value.arguments();
    try {
      return Leaf{.values = reader_.read(value),
                  .device = device_unless_cpu(torch::device_from(given[2])),
                  .requires_grad = is_set_flag(given[3])};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      return std::nullopt;
    }
  }

  pickle::TensorReader& reader_;
  unsigned depth_ = 0;
};

}  // namespace

std::optional<FoundTensor> find_tensor(Value value, pickle::TensorReader& reader) {
  return TensorFinder(reader).find(value);
}

}  // namespace tensorkeep::state::unpickling
