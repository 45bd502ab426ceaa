#pragma once

#include <span>
#include <string_view>

#include "tensorkeep/store.hpp"

// The stores for URLs. built_in.cpp has them, and none_built_in.cpp is for a build without them.
namespace tensorkeep {

/// Never destroyed, as other threads may still be loading while the process exits.
template <class Kind>
union Lasting {
  constexpr Lasting() : store() {}
  ~Lasting() {}  // NOLINT(modernize-use-equals-default): the default is deleted

  Kind store;
};

struct BuiltInRow {
  std::string_view scheme;
  const Store* store;
};

std::span<const BuiltInRow> built_in_rows();
/// Whether it is "gs", and the built-in store has no credentials for that.
bool lacks_google_keys(std::string_view scheme);

}  // namespace tensorkeep
