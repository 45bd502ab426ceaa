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

}  // namespace

std::optional<ContentArgument> content_argument(std::string_view maker) {
  const auto* row = std::ranges::find_if(content_arguments, [&](const auto& each) {
    return each.first.ends_with('.') ? maker.starts_with(each.first) : maker == each.first;
  });
  return row != content_arguments.end() ? std::optional(row->second) : std::nullopt;
}

}  // namespace tensorkeep::pickle
