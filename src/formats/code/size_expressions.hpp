#pragma once

#include <string_view>

namespace tensorkeep::code {

/// Whether Python source only computes with sizes, as SymPy's printed expressions and the guards of
/// `torch.export` do: it has known names, calls nothing else, and has no string with code in it.
bool is_size_expression(std::string_view text);

}  // namespace tensorkeep::code
