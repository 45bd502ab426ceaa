#include "formats/containers/pickle/editing.hpp"

#include <utility>

namespace tensorkeep::pickle {
namespace {

Id add_node(Graph& graph, Graph::Node node) {
  graph.nodes.push_back(node);
  return static_cast<Id>(graph.nodes.size() - 1);
}

Id add_word(Graph& graph, Kind kind, std::string_view text) {
  graph.strings += text;
  return add_node(graph, {kind, false, graph.strings.size() - text.size(), text.size()});
}

Id add_holder(Graph& graph, Kind kind, Graph::Content content) {
  graph.contents.push_back(std::move(content));
  return add_node(graph, {kind, false, graph.contents.size() - 1});
}

Id add_made(Graph& graph, std::string_view maker, std::vector<Id> arguments, Id state = none_id) {
  return add_holder(graph, Kind::object,
                    {.callable = add_word(graph, Kind::global, maker),
                     .arguments = add_holder(graph, Kind::tuple, {std::move(arguments)}),
                     .state = state});
}

Id add_integer(Graph& graph, std::int64_t value) {
  return add_node(graph, {Kind::integer, false, static_cast<std::uint64_t>(value)});
}

}  // namespace

Id add_bytes(Graph& graph, std::shared_ptr<const Source> bytes) {
  const Id id = add_node(graph, {Kind::bytes, true, 0, bytes->size()});
  graph.other_sources[id] = std::move(bytes);
  return id;
}

Id add_shape(Graph& graph, std::span<const std::uint64_t> sizes) {
  std::vector<Id> items;
  for (const std::uint64_t size : sizes)
    items.push_back(add_node(graph, {Kind::integer, false, size}));
  return add_holder(graph, Kind::tuple, {std::move(items)});
}

Id add_dtype(Graph& graph, std::string_view descr) {
  const bool has_order = descr.find_first_of("<>|=") == 0;
  const std::string_view code = descr.substr(has_order ? 1 : 0);
  const Id unset = add_integer(graph, -1);
  const Id order = add_word(graph, Kind::text, has_order ? descr.substr(0, 1) : "<");
  const Id state = add_holder(graph, Kind::tuple,
                              {{add_integer(graph, 3), order, none_id, none_id, none_id, unset,
                                unset, add_integer(graph, 0)}});
  const Kind kind = code.find('.') != std::string_view::npos ? Kind::global : Kind::text;
  return add_made(graph, "numpy.dtype",
                  {add_word(graph, kind, code), add_node(graph, {Kind::boolean, false, 0}),
                   add_node(graph, {Kind::boolean, false, 1})},
                  state);
}

Id add_array(Graph& graph, Id data, Id dtype, Id shape, bool fortran_order) {
  return add_made(graph, "numpy._core.numeric._frombuffer",
                  {data, dtype, shape, add_word(graph, Kind::text, fortran_order ? "F" : "C")});
}

}  // namespace tensorkeep::pickle
