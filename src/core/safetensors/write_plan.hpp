#pragma once

#include <filesystem>
#include <functional>

#include "core/safetensors/file_plan.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {

/// Writes a file of any layout, as `save` does.
Stats write_plan(const std::function<FilePlan()>& make_plan, const std::filesystem::path& path,
                 const SaveOptions& options);

}  // namespace tensorkeep
