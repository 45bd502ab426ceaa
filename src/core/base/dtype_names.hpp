#pragma once

#include <optional>
#include <string_view>

#include "tensorkeep/dtype.hpp"

namespace tensorkeep {

/// For the name that torch, NumPy and ml_dtypes share, such as "bfloat16".
std::optional<DType> from_framework_name(std::string_view name);
/// The inverse; empty for the packed types.
std::string_view framework_name(DType dtype);

/// `from_framework_name` for a stored tensor. Throws `unsupported`.
DType dtype_called(std::string_view name);

}  // namespace tensorkeep
