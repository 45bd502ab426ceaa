#include "formats/paddle/pickled_state.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "formats/containers/joined_source.hpp"
#include "formats/containers/pickle/editing.hpp"
#include "formats/numpy/pickled_arrays.hpp"

namespace tensorkeep::paddle {
namespace {

using pickle::Graph;
using pickle::Id;
using pickle::Kind;
using pickle::Value;

constexpr std::string_view name_table_key = "StructuredToParameterName@@";
constexpr std::string_view slices_key = "UnpackBigParamInfor@@";
constexpr auto own_endings =
    std::to_array<std::string_view>({".pdparams", ".pdopt", ".pdema", ".pdstates", ".pdtensor"});

bool is_named_array(Value value) {
  return value.kind() == Kind::tuple && value.size() == 2 && value[0].is_string() &&
         numpy::is_numeric_array(value[1]);
}

/// Outside a flat state dict, a tensor is `tuple((name, array))`, or `eval("data", {"data":
/// array})` if it is of a static graph. None for any other value.
Id array_in_call(Value call) {
  const Value given = call.arguments();
  if (given.size() == 1 && is_named_array(given[0]) && maker_of(call) == "builtins.tuple")
    return given[0][1].id();
  if (given.size() == 2 && given[0].text() == "data" && given[1].pair_count() == 1 &&
      numpy::is_numeric_array(given[1].value(0)) && maker_of(call) == "builtins.eval")
    return given[1].value(0).id();
  return pickle::none_id;
}

bool is_of_paddle(const Graph& graph) {
  const std::string name = lower_case(file_name_of(*graph.source));
  if (std::ranges::any_of(own_endings, [&](auto ending) { return name.ends_with(ending); }))
    return true;
  const Value root(graph, graph.root);
  for (std::size_t index = root.pair_count(); index-- > 0;) {
    const std::string_view key = root.key(index).text();
    if (key == name_table_key || key == slices_key) return true;
  }
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    if (array_in_call({graph, id}) != pickle::none_id) return true;
  }
  return false;
}

/// NumPy has no bfloat16, so Paddle stores it as uint16, and loads every uint16 so.
void restate_bfloat16(Graph& graph) {
  std::vector<Id> types;
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value value(graph, id);
    if (value.arguments()[0].text() == "u2" && maker_of(value) == "numpy.dtype")
      types.push_back(id);
  }
  if (types.empty()) return;
  const Id little = add_dtype(graph, "<ml_dtypes.bfloat16");
  const Id big = add_dtype(graph, ">ml_dtypes.bfloat16");
  // A scalar can share its dtype with arrays, and stays an integer.
  const Id integer = add_dtype(graph, "<u2");
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value given = Value(graph, id).arguments();
    if (given.size() == 2 && std::ranges::binary_search(types, given[0].id()) &&
        maker_of(Value(graph, id)) == "numpy._core.multiarray.scalar")
      graph.contents[graph.nodes[given.id()].value].items[0] = integer;
  }
  for (const Id id : types)
    replace(graph, id, Value(graph, id).state()[1].text() == ">" ? big : little);
}

/// Protocols 2 and 3 cannot hold 4 GiB in one string, so Paddle cuts arrays of over 1 GiB.
void join_slices(Graph& graph) {
  const Value root(graph, graph.root);
  std::map<std::string, Id, std::less<>> unused;
  for (std::size_t index = 0; index < root.pair_count(); ++index) {
    if (root.key(index).is_string())
      unused[std::string(root.key(index).text())] = root.value(index).id();
  }
  if (!unused.contains(slices_key)) return;
  const auto take = [&](std::string_view key) {
    const auto found = unused.find(key);
    if (found == unused.end()) fail_damaged("its slice {} is missing", quote(key));
    return Value(graph, unused.extract(found).mapped());
  };

  const Value cut = take(slices_key);
  pickle::ByteStrings strings;
  std::vector<Id> joined;
  for (std::size_t index = 0; index < cut.pair_count(); ++index) {
    with_tensor(std::string(cut.key(index).text()), [&] {
      const Value names = entry_of(cut.value(index), "slices");
      if (names.size() == 0) pickle::fail_field("list of slices");
      std::vector<std::shared_ptr<const Source>> parts;
      std::optional<Value> dtype;
      for (std::size_t at = 0; at < names.size(); ++at) {
        const auto slice = numpy::as_flat_array(take(names[at].text()));
        if (!slice || slice->dtype.arguments()[0].text() !=
                          dtype.value_or(slice->dtype).arguments()[0].text())
          pickle::fail_field("slice");
        dtype = slice->dtype;
        parts.push_back(strings.of(slice->data));
      }
      const Id data = add_bytes(graph, joined_source(std::move(parts)));
      const Id shape = entry_of(cut.value(index), "OriginShape").id();
      joined.push_back(cut.key(index).id());
      joined.push_back(add_array(graph, data, dtype->id(), shape, false));
    });
  }
  std::vector<Id> pairs;
  for (std::size_t index = 0; index < root.pair_count(); ++index) {
    if (root.key(index).is_string() && !unused.contains(root.key(index).text())) continue;
    pairs.insert(pairs.end(), {root.key(index).id(), root.value(index).id()});
  }
  pairs.insert(pairs.end(), joined.begin(), joined.end());
  graph.contents[graph.nodes[graph.root].value].pairs = std::move(pairs);
}

void unwrap_tensors(Graph& graph) {
  std::vector<bool> is_of_object(graph.nodes.size());
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value value(graph, id);
    is_of_object[value.arguments().id()] = is_of_object[value.state().id()] = true;
    if (const Id array = array_in_call(value); array != pickle::none_id) replace(graph, id, array);
  }
  // The same, after a program has loaded it with `pickle` and saved it again.
  for (Id id = 0; id < graph.nodes.size(); ++id) {
    const Value value(graph, id);
    if (!is_of_object[id] && is_named_array(value)) replace(graph, id, value[1].id());
  }
}

}  // namespace

void restate_tensors(Graph& graph) {
  if (!is_of_paddle(graph)) return;
  restate_bfloat16(graph);
  join_slices(graph);
  unwrap_tensors(graph);
}

}  // namespace tensorkeep::paddle
