#pragma once

#include <memory>

#include "tensorkeep/header.hpp"
#include "tensorkeep/open_options.hpp"

namespace tensorkeep {

/// Checks `header` now. A read or a transfer of a whole tensor is checked before it returns. The
/// first of only a part reads and checks the rest too; later ones of a part are not checked.
std::shared_ptr<const Source> verifying_source(std::shared_ptr<const Source> file,
                                               const Header& header, Verify verify);

[[noreturn]] void fail_no_checksums();

}  // namespace tensorkeep
