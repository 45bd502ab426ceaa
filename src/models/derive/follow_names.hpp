#pragma once

#include <string>
#include <vector>

#include "models/config/model_files.hpp"
#include "models/derive/module_moves.hpp"

namespace tensorkeep {

/// Makes the settings that name modules follow a step, in the configs of one subfolder, and reports
/// those that may no longer fit. `moves` and `rename` are of the names within that subfolder.
void follow_names(FolderEdit& edit, const std::string& subfolder, const std::vector<Move>& moves,
                  const ModuleMoves::Rename& rename);

}  // namespace tensorkeep
