// Takes the place of built_in.cpp in the core, and in a build without TENSORKEEP_STORES.
#include "stores/locations/built_in.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {

std::span<const BuiltInRow> built_in_rows() { return {}; }

bool lacks_google_keys(std::string_view /*scheme*/) { return false; }

std::string remark_on_resolving(const Location& /*given*/, const Location& /*answer*/) {
  return {};
}

}  // namespace tensorkeep
