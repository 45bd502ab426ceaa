#include "formats/containers/pickle/joblib_wrappers.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/pickle/builder.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::string_view old_maker = "copyreg._reconstructor";
constexpr auto wrapper_attributes = std::to_array<std::string_view>(
    {"subclass", "shape", "order", "dtype", "allow_mmap", "numpy_array_alignment_bytes"});

void expect_joblib(bool condition, std::string_view part) {
  if (!condition) fail_irregular(fmt::format("{} is not as joblib writes it", part));
}

/// What Python 3 reads as a `str`.
bool is_str(Value value) {
  return value.kind() == Kind::text || value.form() == Form::python2_string;
}

struct ItemLayout {
  std::uint64_t bytes;
  bool has_objects;
};

ItemLayout item_layout(Value dtype) {
  constexpr std::string_view part = "an array's dtype";
  const std::string maker = dtype.callable().global_name();
  const Value given = dtype.arguments();
  const Value state = dtype.state();
  if (maker == "numpy._core._internal._convert_to_stringdtype_kwargs") return {0, true};
  // Only a copy takes its state: a version, a byte order, a subarray, names, fields, a size, an
  // alignment and flags.
  expect_joblib(maker == "numpy.dtype" && given.size() == 3 && given[2].integer() == 1 &&
                    state.kind() == Kind::tuple && state.size() >= 8 &&
                    state[0].integer() == state.size() - 5 && state[2].kind() == Kind::none &&
                    state[7].integer(),
                part);
  const bool has_objects = (state[7].integer().value_or(0) & 1) != 0;
  const std::string_view code = given[0].text();
  if (given[0].kind() == Kind::global) {
    expect_joblib(code.starts_with("ml_dtypes."), part);
  } else {
    const auto size = parse_count(code.substr(code.empty() ? 0 : 1));
    expect_joblib(is_str(given[0]) && size && code.find_first_of("biufcmMOSUV") == 0, part);
    if (code.find_first_of("SUV") != 0) {
      expect_joblib(has_objects == code.starts_with('O'), part);
      return {size.value_or(0), has_objects};
    }
  }
  const std::int64_t size = state[5].integer().value_or(-1);
  expect_joblib(size >= 0 && size <= INT32_MAX, part);
  return {static_cast<std::uint64_t>(size), has_objects};
}

/// Whether a call could give back an object that exists, so that a state would change that one.
bool may_alias(Value call) {
  const std::string maker = call.callable().global_name();
  const Value first = call.arguments()[0];
  const bool has_plain_arguments = call.arguments().kind() == Kind::tuple;
  if (maker == "numpy.dtype")
    return !has_plain_arguments || (!first.is_string() && first.kind() != Kind::global);
  if (maker == "numpy._core.multiarray.scalar") return call.state().kind() != Kind::none;
  if (maker.find("._rebuild_from_type") == std::string::npos) return false;
  return !has_plain_arguments || !first.text().starts_with("torch._utils._rebuild_");
}

}  // namespace

std::string class_of(Value object) {
  std::string maker = object.callable().global_name();
  return maker == old_maker ? object.arguments()[0].global_name() : maker;
}

bool is_joblib_class(std::string_view name, std::string_view own_name) {
  if (!name.ends_with(own_name)) return false;
  name.remove_suffix(own_name.size());
  constexpr std::string_view bundled = "sklearn.externals.";
  if (name.starts_with(bundled)) name.remove_prefix(bundled.size());
  return name == "joblib.numpy_pickle." || name == "joblib.numpy_pickle_compat.";
}

JoblibArray joblib_array(Value wrapper, Value state) {
  constexpr std::string_view part = "an array's description";
  const Value given = wrapper.arguments();
  const bool is_bare = wrapper.callable().global_name() == old_maker
                           ? given[1].global_name() == "builtins.object"
                           : wrapper.form() == Form::made_new;
  expect_joblib(is_bare && given.kind() == Kind::tuple && wrapper.state().kind() == Kind::none &&
                    state.kind() == Kind::dict,
                part);
  std::map<std::string_view, Value> attributes;
  for (std::size_t index = 0; index < state.pair_count(); ++index) {
    const Value key = state.key(index);
    expect_joblib(is_str(key) && std::ranges::count(wrapper_attributes, key.text()) > 0 &&
                      attributes.emplace(key.text(), state.value(index)).second,
                  part);
  }
  const auto get = [&](std::string_view name) {
    const auto found = attributes.find(name);
    return found != attributes.end() ? found->second : state[0];
  };

  const Value shape = get("shape");
  const std::string_view order = get("order").text();
  const Value alignment = get("numpy_array_alignment_bytes");
  const ItemLayout item = item_layout(get("dtype"));
  // Mapped, an array of objects would be passed over as if it were numbers.
  expect_joblib(shape.kind() == Kind::tuple && (order == "C" || order == "F") &&
                    (alignment.kind() == Kind::none || alignment.kind() == Kind::integer) &&
                    (!item.has_objects || get("allow_mmap").integer() == 0),
                part);
  check_limit(Limit::rank, shape.size());
  std::uint64_t bytes = item.bytes;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const std::int64_t size = shape[d].integer().value_or(-1);
    expect_joblib(size >= 0, part);
    bytes = checked_mul(bytes, static_cast<std::uint64_t>(size));
  }
  return {get("dtype").id(),
          shape.id(),
          order == "F",
          item.has_objects,
          alignment.kind() != Kind::none,
          bytes};
}

void check_joblib_graph(const Graph& graph) {
  std::vector<bool> is_of_wrapper(graph.nodes.size());
  std::vector<bool> may_hold_class(graph.nodes.size());
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value value(graph, id);
    if (value.kind() == Kind::global)
      is_of_wrapper[id] = is_joblib_class(value.text(), "NumpyArrayWrapper");
    if (value.kind() != Kind::object) continue;
    expect_joblib(!may_alias(value), "a call of " + quote(value.callable().text()));
    is_of_wrapper[id] = is_joblib_wrapper(value);
    if (is_of_wrapper[id]) may_hold_class[value.arguments().id()] = true;
  }
  // joblib puts the array in a wrapper's place, so nothing holds a wrapper or its class.
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value value(graph, id);
    if (!value.has_content()) continue;
    bool holds_one = is_of_wrapper[value.state().id()] ||
                     (may_hold_class[value.arguments().id()] && !is_of_wrapper[id] &&
                      is_of_wrapper[value.arguments()[0].id()]);
    for (std::size_t index = 0; index < value.size(); ++index) {
      holds_one |= (is_of_wrapper[value[index].id()] && (index > 0 || !may_hold_class[id])) ||
                   (may_hold_class[value[index].id()] && value[index].size() > 0);
    }
    for (std::size_t index = 0; index < value.pair_count(); ++index)
      holds_one |= is_of_wrapper[value.key(index).id()] || is_of_wrapper[value.value(index).id()];
    expect_joblib(!holds_one, "a use of NumpyArrayWrapper");
  }
}

}  // namespace tensorkeep::pickle
