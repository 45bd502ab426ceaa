#pragma once

#include <memory>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// For one of a model's many files. If it is local, and descriptors are scarce or it is
/// `one_too_many`, the result opens it anew for each read, and throws if it has been changed or
/// replaced.
std::shared_ptr<const Source> sparing_descriptors(std::shared_ptr<const Source> file,
                                                  bool one_too_many = false);

}  // namespace tensorkeep
