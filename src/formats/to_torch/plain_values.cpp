#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/to_torch/numpy_recipes.hpp"
#include "formats/to_torch/plain_text.hpp"
#include "formats/to_torch/state_pickler.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::to_torch {
namespace {

constexpr std::uint64_t most_numbers_of_ranges = 4'000'000;
constexpr std::string_view plain_tensor = "torch:Tensor";
constexpr std::string_view plain_parameter = "torch.nn.parameter:Parameter";

/// The fields of an instance.
struct Recipe {
  explicit Recipe(const Value& instance)
      : value(instance),
        name(instance.name()),
        arguments(instance.arguments()),
        keywords(instance.keywords()),
        items(instance.items()),
        pairs(instance.pairs()),
        state(instance.state()) {}

  bool is_only_call() const {
    return keywords.empty() && items.empty() && pairs.empty() && state.is_none();
  }
  bool takes(std::initializer_list<Kind> kinds) const {
    return is_only_call() && std::ranges::equal(arguments, kinds, {}, &Value::kind);
  }

  Value value;
  std::string_view name;
  std::vector<Value> arguments;
  Pairs keywords;
  std::vector<Value> items;
  Pairs pairs;
  Value state;
};

bool is_negative(char byte) { return static_cast<unsigned char>(byte) >= 0x80; }

bool is_any_dict(const Value& value) {
  return value.kind() == Kind::dict || value.kind() == Kind::ordered_dict;
}

/// Empty if the state is for a `__setstate__`.
std::optional<Pairs> attributes_in(const Value& state) {
  const bool has_slots = state.kind() == Kind::tuple && state.items().size() == 2;
  Pairs all;
  for (const Value& table : has_slots ? state.items() : std::vector{state}) {
    if (!table.is_none() && !is_any_dict(table)) return std::nullopt;
    std::ranges::move(table.pairs(), std::back_inserter(all));
  }
  const auto is_named = [](const auto& pair) { return pair.first.kind() == Kind::text; };
  return std::ranges::all_of(all, is_named) ? std::optional(all) : std::nullopt;
}

/// Changes whatever torch refuses with `weights_only=True` to the nearest value that it takes.
class PlainPickler final : public StatePickler {
 public:
  using StatePickler::StatePickler;

 private:
  void changed(std::string_view name, std::string_view result) {
    if (is_key() && (result.starts_with("a dict") || result == "a list")) result = "a tuple";
    places_.remark(fmt::format("{} is now {}", abbreviate(dotted(name), 100), result));
  }

  void add_global(std::string_view name) override {
    if (is_torch_constant(name)) return out_.add_global(name);
    changed(name, "its name");
    out_.add_text(dotted(name));
  }

  void add_huge_integer(const Value& value) override {
    places_.remark("an integer of more than 255 bytes is now hexadecimal text");
    out_.add_text(value.hexadecimal());
  }

  void add_numpy(const Value& value) override {
    const bool is_array = value.kind() == Kind::ndarray;
    places_.remark(is_array ? "a NumPy array is now a tensor" : "a NumPy scalar is now a number");
    if (is_array) return add_tensor(value.tensor_node().value());
    const Tensor scalar = value.tensor().value();
    const DType dtype = scalar.dtype();
    if (dtype == DType::c64) return add_complex(scalar.values<std::complex<float>>()[0]);
    if (is_wide_float(dtype) || is_float8(dtype) || dtype == DType::f8_e8m0)
      return out_.add_real(cast(scalar, DType::f64).values<double>()[0]);
    std::string bytes(scalar.bytes(), '\0');
    scalar.read_bytes(0, std::as_writable_bytes(std::span(bytes)));
    if (dtype == DType::boolean) return out_.add_flag(bytes[0] != 0);
    if (dtype_name(dtype).starts_with('U')) bytes += '\0';
    if (bytes.size() > 8 && is_negative(bytes[7])) return out_.add_long(bytes);
    bytes.resize(8, is_negative(bytes.back()) ? '\xFF' : '\0');
    std::int64_t number = 0;
    std::memcpy(&number, bytes.data(), sizeof number);
    out_.add_integer(number);
  }

  void add_numpy_recipe(const NumpyRecipe& array) {
    using enum NumpyRecipe::Elements;
    if (array.elements == unknown) {
      refuse(fmt::format("torch has no plain value for {}. Add --keep-classes", array.description));
    }
    const bool is_complex_scalar = array.is_scalar && array.dtype == "complex128";
    if (array.elements == numbers && !is_complex_scalar) {
      places_.remark(array.description + " is now a tensor");
      return add_bytes_as_tensor(array.data, array.dtype, array.view);
    }
    places_.remark(array.description + (array.view.shape.empty() ? " is now its value"
                                        : is_key()               ? " is now a tuple"
                                                                 : " is now a list"));
    if (array.elements == objects) {
      const std::vector<Value> items = array.data.items();
      return add_nested(array.view, 0, 0,
                        [&](std::uint64_t at) { within(nullptr, at, [&] { add(items[at]); }); });
    }
    std::string bytes;
    if (const auto stored = array.data.tensor()) {
      spend_on_arrays(stored->bytes());
      bytes.resize(stored->bytes());
      stored->read_bytes(0, std::as_writable_bytes(std::span(bytes)));
    }
    add_nested(array.view, 0, 0, [&](std::uint64_t at) {
      add_element(array.elements,
                  std::string_view(bytes).substr(at * array.element_bytes, array.element_bytes));
    });
  }

  void add_element(NumpyRecipe::Elements kind, std::string_view bytes) {
    if (kind == NumpyRecipe::Elements::numbers) {
      std::array<double, 2> parts{};
      std::memcpy(parts.data(), bytes.data(), sizeof parts);
      return add_complex({parts[0], parts[1]});
    }
    if (kind == NumpyRecipe::Elements::byte_strings)
      return add_bytes(bytes.substr(0, bytes.find_last_not_of('\0') + 1));
    const auto text = text_of_element(bytes);
    if (!text) refuse("a NumPy string is not Unicode, so the file is damaged");
    out_.add_text(*text);
  }

  /// As `tolist` does. `add_at` is given an element's position in memory.
  template <class AddAt>
  void add_nested(const state::View& view, std::size_t axis, std::uint64_t at,
                  const AddAt& add_at) {
    spend_on_arrays(4);
    if (axis == view.shape.size()) return add_at(at);
    if (!is_key()) out_.add(Op::empty_list);
    out_.add(Op::mark);
    for (std::uint64_t index = 0; index < view.shape[axis]; ++index)
      add_nested(view, axis + 1, at + index * view.strides[axis], add_at);
    out_.add(is_key() ? Op::tuple : Op::appends);
  }

  /// An array of no bytes can have any number of rows, and many arrays can have the same bytes.
  void spend_on_arrays(std::uint64_t bytes) {
    if ((array_bytes_ += bytes) > get_limit(Limit::header_bytes))
      fail_limit(Limit::header_bytes, "its NumPy arrays of text and objects are too large");
  }

  void add_instance(const Value& instance) override {
    if (const auto array = numpy_recipe(instance)) return add_numpy_recipe(*array);
    const Recipe recipe(instance);
    if (const auto node = instance.tensor_node()) return add_classed_tensor(recipe, *node);
    if (add_rebuilt_tensor(recipe) || add_allowed(recipe) || add_known(recipe)) return;
    add_parts(recipe);
  }

  /// Null unless torch can set the state as attributes of a plain tensor.
  const Value* settable(const Value& state) {
    const auto attributes = attributes_in(state);
    if (attributes && attributes->empty()) return nullptr;
    if (attributes && !is_key()) return &state;
    places_.remark("the attributes of this tensor are left out");
    return nullptr;
  }

  void add_classed_tensor(const Recipe& recipe, const state::TensorNode& node) {
    const bool is_parameter = node.is_parameter || recipe.name == plain_parameter;
    const std::string_view kind = is_parameter ? plain_parameter : plain_tensor;
    if (recipe.name != kind) changed(recipe.name, is_parameter ? "a Parameter" : "a tensor");
    add_tensor_as(node, kind, settable(recipe.state));
  }

  bool add_rebuilt_tensor(const Recipe& recipe) {
    const std::string_view name = recipe.name;
    const std::vector<Value>& arguments = recipe.arguments;
    if (!recipe.is_only_call() || is_key()) return false;
    if (name == "torch._utils:_rebuild_device_tensor_from_numpy") {
      out_.add_call("torch._utils:_rebuild_device_tensor_from_cpu_tensor",
                    [&] { add_each(arguments); });
    } else if (name == "torch._utils:_rebuild_parameter_with_state" && arguments.size() == 4) {
      const bool has_state = settable(arguments[3]) != nullptr;
      out_.add_call(has_state ? name : "torch._utils:_rebuild_parameter",
                    [&] { add_each(std::span(arguments).first(has_state ? 4 : 3)); });
    } else if (name.starts_with("torch._tensor:_rebuild_from_type") && arguments.size() == 4 &&
               arguments[1].kind() == Kind::global) {
      add_subclass(arguments[0], arguments[1].name(), arguments[2], arguments[3]);
    } else if (is_tensor_maker(name)) {
      out_.add_call(name, [&] { add_each(arguments); });
    } else {
      return false;
    }
    return true;
  }

  void add_subclass(const Value& maker, std::string_view kind, const Value& arguments,
                    const Value& state) {
    if (!is_tensor_maker(maker.name())) {
      changed(kind, "a dict of its attributes");
      return add(state);
    }
    if (kind != plain_tensor && kind != plain_parameter) changed(kind, "a tensor");
    out_.add_call("torch._tensor:_rebuild_from_type_v2", [&] {
      out_.add_global(maker.name());
      out_.add_global(kind == plain_parameter ? kind : plain_tensor);
      add(arguments);
      if (settable(state) != nullptr) return add(state);
      out_.add(Op::empty_dict);
    });
  }

  /// The other calls that torch takes.
  bool add_allowed(const Recipe& recipe) {
    const std::string_view name = recipe.name;
    const bool takes_items = recipe.takes({Kind::list}) || recipe.takes({Kind::tuple});
    if ((name == "builtins:set" || name == "builtins:frozenset") &&
        (takes_items || recipe.takes({}))) {
      if (name != "builtins:set" || is_key()) changed(name, is_key() ? "a tuple" : "a set");
      add_set(takes_items ? recipe.arguments[0].items() : std::vector<Value>());
      return true;
    }
    if (name == "collections:OrderedDict" && recipe.arguments.empty() && recipe.items.empty() &&
        recipe.state.kind() == Kind::dict && !is_key()) {
      out_.add_ordered_dict();
      add_pairs(recipe.pairs);
      add(recipe.state);
      out_.add(Op::build);
      return true;
    }
    const bool is_allowed =
        (name == "torch:device" &&
         (recipe.takes({Kind::text}) || recipe.takes({Kind::text, Kind::integer}))) ||
        (name == "torch.serialization:_get_layout" && recipe.takes({Kind::text})) ||
        (name == "builtins:bytearray" && !is_key() &&
         (recipe.takes({Kind::bytes}) || recipe.takes({})));
    if (is_allowed) out_.add_call(name, [&] { add_each(recipe.arguments); });
    return is_allowed;
  }

  bool add_range(const Recipe& recipe) {
    if (!recipe.takes({Kind::integer, Kind::integer, Kind::integer})) return false;
    const auto start = recipe.arguments[0].integer();
    const auto stop = recipe.arguments[1].integer();
    const auto step = recipe.arguments[2].integer();
    std::int64_t length = 0;
    if (!start || !stop || step.value_or(0) == 0 || __builtin_sub_overflow(*stop, *start, &length))
      return false;
    const bool is_empty = length == 0 || (length < 0) != (*step < 0);
    const std::uint64_t count = is_empty ? 0 : divide_up(magnitude(length), magnitude(*step));
    if (is_key() || count > numbers_left_) return false;
    numbers_left_ -= count;
    changed(recipe.name, "a list");
    out_.add(Op::empty_list);
    out_.add(Op::mark);
    for (std::uint64_t index = 0; index < count; ++index)
      out_.add_integer(*start + static_cast<std::int64_t>(index) * *step);
    out_.add(Op::appends);
    return true;
  }

  /// The classes whose nearest value is not simply their parts.
  bool add_known(const Recipe& recipe) {
    const std::string_view name = recipe.name;
    if (const auto text = text_for(recipe.value)) {
      changed(name, "text");
      out_.add_text(*text);
    } else if (const auto seconds = seconds_of(recipe.value)) {
      changed(name, "a number of seconds");
      out_.add_real(*seconds);
    } else if (name == "builtins:getattr" && recipe.takes({Kind::global, Kind::text})) {
      changed(recipe.arguments[0].name(), "the name of its member");
      out_.add_text(dotted(recipe.arguments[0].name())
                        .append(".")
                        .append(recipe.arguments[1].text().value()));
    } else if (name == "collections:defaultdict") {
      changed(name, "a dict, with no default");
      add_dict(recipe.pairs);
    } else if (name == "collections:deque") {
      changed(name, "a list");
      const bool has_argument = recipe.items.empty() && !recipe.arguments.empty() &&
                                recipe.arguments[0].kind() != Kind::instance;
      add_list(has_argument ? recipe.arguments[0].items() : recipe.items);
    } else {
      return name == "builtins:range" ? add_range(recipe) : add_configuration(recipe);
    }
    return true;
  }

  /// OmegaConf wraps each value in a node, which also holds its type and its parent.
  bool add_configuration(const Recipe& recipe) {
    const bool is_leaf = recipe.name.starts_with("omegaconf.nodes:");
    if (!is_leaf && recipe.name != "omegaconf.dictconfig:DictConfig" &&
        recipe.name != "omegaconf.listconfig:ListConfig")
      return false;
    if (!std::exchange(is_in_configuration_, true)) {
      changed(recipe.name, "its plain content, with interpolations left as text");
      add_configuration(recipe);
      is_in_configuration_ = false;
      return true;
    }
    add(recipe.value.attribute(is_leaf ? "_val" : "_content"));
    return true;
  }

  void add_arguments(const Recipe& recipe) {
    const std::vector<Value>& arguments = recipe.arguments;
    // A named tuple is made by `__new__`, and so is a subclass of a number or of text.
    const bool is_scalar = arguments[0].kind() <= Kind::bytes;
    const bool is_named_tuple =
        recipe.value.is_new() && (!is_scalar || !recipe.value.argument_names().empty());
    if (arguments.size() == 1 && !is_named_tuple) {
      changed(recipe.name, "its value");
      return add(arguments[0]);
    }
    changed(recipe.name,
            recipe.name == "builtins:range" ? "the tuple of its start, stop and step" : "a tuple");
    add_tuple(arguments);
  }

  void add_fields(const Recipe& recipe, const Pairs& attributes) {
    Pairs fields = recipe.pairs;
    std::set<std::optional<std::string_view>> keys;
    for (const auto& [key, value] : fields) keys.insert(key.text());
    bool has_repeats = false;
    for (const auto& attribute : attributes) {
      const bool is_new = keys.insert(attribute.first.text()).second;
      if (is_new) fields.push_back(attribute);
      has_repeats |= !is_new;
    }
    changed(recipe.name, has_repeats ? "a dict, without the attributes that are named as its keys"
                         : recipe.pairs.empty() ? "a dict of its fields"
                                                : "a dict");
    add_dict(fields);
  }

  void add_parts(const Recipe& recipe) {
    const bool has_arguments = !recipe.arguments.empty() || !recipe.keywords.empty();
    const auto attributes = attributes_in(recipe.state);
    if (has_arguments && recipe.is_only_call()) return add_arguments(recipe);
    if (!has_arguments && recipe.items.empty() && attributes)
      return add_fields(recipe, *attributes);
    if (!has_arguments && recipe.pairs.empty() && recipe.items.empty() != recipe.state.is_none()) {
      changed(recipe.name, recipe.items.empty() ? "its state" : "a list");
      return recipe.items.empty() ? add(recipe.state) : add_list(recipe.items);
    }
    changed(recipe.name, "a dict of its arguments, its contents and its state");
    if (!is_key()) out_.add(Op::empty_dict);
    out_.add(Op::mark);
    const auto add_part = [&](std::string_view key, bool is_empty, const auto& add_value) {
      if (is_empty) return;
      out_.add_text(key);
      add_value();
    };
    add_part("args", recipe.arguments.empty(), [&] { add_tuple(recipe.arguments); });
    add_part("keywords", recipe.keywords.empty(), [&] { add_dict(recipe.keywords); });
    add_part("items", recipe.items.empty(), [&] { add_list(recipe.items); });
    add_part("pairs", recipe.pairs.empty(), [&] { add_dict(recipe.pairs); });
    add_part("state", recipe.state.is_none(), [&] { add(recipe.state); });
    out_.add(is_key() ? Op::tuple : Op::setitems);
  }

  std::uint64_t numbers_left_ = most_numbers_of_ranges;
  std::uint64_t array_bytes_ = 0;
  bool is_in_configuration_ = false;
};

}  // namespace

StateArchive with_plain_values(const state::SavedState& state) { return PlainPickler(state).run(); }

}  // namespace tensorkeep::to_torch
