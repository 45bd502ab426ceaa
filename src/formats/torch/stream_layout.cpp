#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/window.hpp"
#include "formats/torch/layouts.hpp"

namespace tensorkeep {
namespace {

using namespace std::string_view_literals;
using pickle::Value;

constexpr std::string_view magic_text = "119547037146038801333356";
constexpr std::string_view magic_bytes = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
constexpr std::int64_t layout_version = 1001;

/// A storage's data has no type of its own, so the first reference to it says.
std::map<std::string, torch::StorageType> storage_types_in(const pickle::Graph& graph) {
  std::map<std::string, torch::StorageType> types;
  for (pickle::Id id = 0; id < graph.nodes.size(); ++id) {
    const Value node(graph, id);
    if (node.kind() != pickle::Kind::persistent || node[0][0].text() != "storage") continue;
    types.emplace(torch::key_from(node[0][2]), torch::storage_type(node[0][1]));
  }
  return types;
}

struct Stored {
  torch::StorageType type;
  Range range;
  SourcePtr source;
};

/// A storage that is cut off is kept, so that the error can name a tensor that needs it.
std::map<std::string, Stored> locate_storages(Cursor& cursor, const pickle::Graph& graph,
                                              Value keys) {
  const auto types = storage_types_in(graph);
  std::map<std::string, Stored> storages;
  for (std::size_t index = 0; index < keys.size() && cursor.remaining() >= 8; ++index) {
    const auto type = types.find(torch::key_from(keys[index]));
    if (type == types.end()) {
      fail_damaged("it has a storage that nothing refers to");
    }
    const std::uint64_t size =
        checked_mul(cursor.read<std::uint64_t>(), type->second.element_bytes);
    storages[type->first] = {type->second, {cursor.position(), size}};
    cursor.skip(std::min(size, cursor.remaining()));
  }
  return storages;
}

}  // namespace

bool is_torch_stream(std::string_view start) {
  // Behind a protocol's number and a frame, at most.
  return start.substr(0, 11 + magic_bytes.size()).find(magic_bytes) != std::string_view::npos ||
         (start.starts_with('L') && start.substr(1).starts_with(magic_text));
}

torch::Saved torch::read_stream_layout(const SourcePtr& source, pickle::Imports& imports) {
  Cursor cursor(source);
  const auto root_of = [](const pickle::Graph& graph) { return Value(graph, graph.root); };
  if (root_of(pickle::read(cursor, imports)).number_text() != magic_text ||
      root_of(pickle::read(cursor, imports)).integer() != layout_version) {
    fail(ErrorCode::corrupt, "it does not start as the files of `torch.save` do");
  }
  pickle::read(cursor, imports);  // describes the writer's machine; the data is little-endian
  pickle::Graph graph = pickle::read(cursor, imports);
  const pickle::Graph keys = pickle::read(cursor, imports);

  auto find = [source, storages = locate_storages(cursor, graph, root_of(keys))](Value id) mutable {
    const auto found = storages.find(key_from(id[2]));
    if (found == storages.end()) {
      fail_damaged("the file is cut off before its storage");
    }
    Stored& stored = found->second;
    if (!stored.source) stored.source = window(source, stored.range, source->name());
    Storage whole{.type = stored.type, .source = stored.source, .device = device_from(id[3])};
    const Value part = id[5];
    if (!part.is_sequence()) return whole;
    return part_of(whole, size_from(part[1], "offset"), size_from(part[2], "size"));
  };
  return {std::move(graph), std::move(find), cursor.position()};
}

}  // namespace tensorkeep
