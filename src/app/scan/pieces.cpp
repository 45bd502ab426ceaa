#include "app/scan/pieces.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/folder.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/containers/pickle/machine.hpp"
#include "formats/pickle/values.hpp"

namespace tensorkeep::scanning {
namespace {

using pickle::Value;

[[noreturn]] void fail_unusual_index() {
  fail(ErrorCode::unsupported,
       "this index of a distributed checkpoint is not as torch writes it, so the pieces that "
       "torch would unpickle cannot be listed. Save the checkpoint again");
}

/// The attribute of an object that is made from one dict of them. As in Python, the last counts.
Value plain_attribute(Value object, std::string_view name) {
  const Value state = object.state();
  if (object.form() != pickle::Form::made_new || state.kind() != pickle::Kind::dict)
    fail_unusual_index();
  std::optional<Value> found;
  for (std::size_t index = 0; index < state.pair_count(); ++index) {
    if (state.key(index).kind() != pickle::Kind::text) fail_unusual_index();
    if (state.key(index).text() == name) found = state.value(index);
  }
  if (!found) fail_unusual_index();
  return *found;
}

}  // namespace

bool is_distributed_index(std::string_view path) {
  std::string_view leaf = path.substr(path.rfind('/') + 1);
  if (!leaf.ends_with(distributed_index_name)) return false;
  leaf.remove_suffix(std::string_view(distributed_index_name).size());
  return leaf.empty() || (leaf.starts_with("__") && parse_count(leaf.substr(2)));
}

std::map<std::string, Pieces> pieces_listed_in(const std::shared_ptr<const Source>& index,
                                               std::string_view path) {
  pickle::Imports imports;
  const pickle::Graph graph = pickle::read_index(index, imports);
  const Value places = plain_attribute({graph, graph.root}, "storage_data");
  if (!graph.side_effect.empty() || places.kind() != pickle::Kind::dict) fail_unusual_index();

  const std::string folder(path.substr(0, path.rfind('/') + 1));
  std::map<std::string, Pieces> pieces;
  for (std::size_t at = 0; at < places.pair_count(); ++at) {
    const Value place = places.value(at);
    const std::string_view file = plain_attribute(place, "relative_path").text();
    if (file.empty()) fail_unusual_index();
    check_name_is_inside(file);
    pieces[folder + normal_name(file)].emplace(
        pickle::size_from(plain_attribute(place, "offset"), "offset"),
        pickle::size_from(plain_attribute(place, "length"), "length"));
  }
  return pieces;
}

}  // namespace tensorkeep::scanning
