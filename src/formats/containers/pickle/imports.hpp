#pragma once

#include "formats/containers/pickle/graph.hpp"

namespace tensorkeep::pickle {

/// Stands for an import whose name is the result of other operations.
inline constexpr std::string_view computed_name = "<a computed name>";

/// Stands for bytes that one loader passes over, and that another could run unseen.
inline constexpr std::string_view unread_operations = "<operations hidden in an array>";

/// Unlike `std::map::merge`, this keeps what `more` does with an import that `all` has too.
inline void merge(Imports& all, const Imports& more) {
  for (const auto& [name, use] : more) {
    Import& kept = all.emplace(name, use).first->second;
    kept.called |= use.called;
    kept.changed |= use.changed;
    kept.has_dotted_attribute |= use.has_dotted_attribute;
  }
}

}  // namespace tensorkeep::pickle
