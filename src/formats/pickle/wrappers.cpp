#include "formats/pickle/wrappers.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tensorkeep::pickle {
namespace {

// A name that ends with a dot stands for all of that module's.
constexpr auto content_arguments = std::to_array<std::pair<std::string_view, ContentArgument>>({
    {"builtins.frozenset", {}},
    {"builtins.list", {}},
    {"builtins.set", {}},
    {"builtins.tuple", {}},
    {"collections.deque", {}},
    {"flax.core.frozen_dict.FrozenDict", {}},
    {"frozendict.frozendict", {}},
    {"haiku._src.data_structures.", {}},
    {"immutabledict.immutabledict", {}},
    {"sklearn.tree._tree.Tree", {1, "n_classes"}},
    {"torch.fx.immutable_collections.immutable_list", {}},
    {"torch.jit._pickle.", {}},
    {"torch.return_types.", {}},
});

constexpr auto unnamed_attributes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"UserDict.IterableUserDict", "data"},  // as protocol 2 names them
    {"UserList.UserList", "data"},
    {"collections.UserDict", "data"},
    {"collections.UserList", "data"},
    {"omegaconf.dictconfig.DictConfig", "_content"},
    {"omegaconf.listconfig.ListConfig", "_content"},
    {"omegaconf.nodes.AnyNode", "_val"},
    {"torch.distributed.algorithms._checkpoint.checkpoint_wrapper.", "_checkpoint_wrapped_module"},
});

template <class Table>
const auto* row_for(const Table& table, std::string_view maker) {
  const auto* row = std::ranges::find_if(table, [&](const auto& each) {
    return each.first.ends_with('.') ? maker.starts_with(each.first) : maker == each.first;
  });
  return row != table.end() ? row : nullptr;
}

}  // namespace

std::optional<ContentArgument> content_argument(std::string_view maker) {
  const auto* row = row_for(content_arguments, maker);
  return row != nullptr ? std::optional(row->second) : std::nullopt;
}

bool is_unnamed_attribute(std::string_view maker, std::string_view attribute) {
  const auto* row = row_for(unnamed_attributes, maker);
  return row != nullptr && row->second == attribute;
}

bool has_unnamed_attribute(std::string_view maker) {
  return row_for(unnamed_attributes, maker) != nullptr;
}

}  // namespace tensorkeep::pickle
