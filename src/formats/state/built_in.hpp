#pragma once

#include <string_view>

namespace tensorkeep::state {

/// Whether `load_state` builds what a name such as "pathlib:PosixPath" stands for, with no
/// registration. This is only for reports: the Python package has the lists that decide.
bool is_built_in(std::string_view name);

}  // namespace tensorkeep::state
