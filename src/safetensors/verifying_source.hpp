#pragma once

#include <memory>

#include "tensorkeep/header.hpp"
#include "tensorkeep/open_options.hpp"

namespace tensorkeep {

/// Checks `header` now. Whatever is read from the result is checked, along with the rest of each
/// tensor that it touches, before that read or the transfer around it returns.
std::shared_ptr<const Source> verifying_source(std::shared_ptr<const Source> file,
                                               const Header& header, Verify verify);

[[noreturn]] void fail_no_checksums();

}  // namespace tensorkeep
