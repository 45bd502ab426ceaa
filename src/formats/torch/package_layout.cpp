#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "formats/pickle/structure.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/torch/layouts.hpp"
#include "formats/torch/zip_archive.hpp"

// What `torch.package.PackageExporter` writes: pickles under any names, the source of their
// classes, and the storages that they share.
namespace tensorkeep::torch {
namespace {

constexpr std::string_view script_folder = ".data/ts_code/";

bool is_packaged_pickle(const std::string& name, Archive& archive) {
  // TorchScript modules are pickled apart.
  if (name.starts_with(script_folder))
    return name.ends_with("/data.pkl") || name.ends_with("/constants.pkl");
  if (name.starts_with(".data/")) return false;
  if (name.ends_with(".pkl") || name.ends_with(".pickle")) return true;
  // The exporter takes only protocols 3 and 4.
  const std::string start = peek(*archive.require(name), 0, 2);
  return start == "\x80\x03" || start == "\x80\x04";
}

/// An object with `__reduce_package__`, such as a `GraphModule`, is a persistent id that ends with
/// a function and its arguments.
void restate_calls(pickle::Graph& graph, pickle::Imports& imports) {
  for (pickle::Id id = 0; id < graph.nodes.size(); ++id) {
    const pickle::Value node(graph, id);
    const pickle::Value given = node[0];
    if (node.kind() != pickle::Kind::persistent || given[0].text() != "reduce_package") continue;
    const pickle::Value function = given[given.size() - 2];
    if (const auto used = imports.find(function.text()); used != imports.end())
      used->second.called = true;
    graph.contents[graph.nodes[id].value] = {.callable = function.id(),
                                             .arguments = given[given.size() - 1].id()};
    graph.nodes[id].kind = pickle::Kind::object;
  }
}

/// "model.weights" for "model/weights.pkl".
std::string prefix_for(std::string name) {
  if (name.starts_with(script_folder)) name.erase(0, name.find('/') + 1);
  if (name.ends_with(".pkl") || name.ends_with(".pickle")) name.resize(name.rfind('.'));
  std::ranges::replace(name, '/', '.');
  return name;
}

}  // namespace

void import_package(Archive& archive, Collector& out) {
  const auto read = [&](const std::string& name) {
    pickle::Graph graph = archive.read_pickle(name, out.imports());
    restate_calls(graph, out.imports());
    return graph;
  };
  // The names depend on how many hold tensors. Each is read twice, to keep only one in memory.
  std::vector<std::string> holders;
  std::vector<std::string> others;
  for (std::string& name : archive.names_between("")) {
    if (!is_packaged_pickle(name, archive)) {
      if (!name.starts_with(".data/")) others.push_back(std::move(name));
    } else if (const pickle::Graph graph = read(name); find_tensor_holders(graph)[graph.root]) {
      holders.push_back(std::move(name));
    } else {
      out.skip(name, "this pickle has no tensors");
    }
  }
  for (const std::string& name : holders) {
    with_file(archive.require(name)->name(), [&] {
      collect_tensors(read(name), holders.size() > 1 ? prefix_for(name) : "",
                      archive.storages_in(".data/", ".storage"), out);
    });
  }
  const auto describe = [](std::string& name) -> std::string_view {
    if (name.ends_with(".storage")) return {};  // the walk has listed its tensor
    if (!name.starts_with(script_folder))
      return name.ends_with(".py") ? "Python source" : "another member of the archive";
    name = script_folder;
    return "TorchScript's code";
  };
  archive.skip_rest(describe, out, others);
}

}  // namespace tensorkeep::torch
