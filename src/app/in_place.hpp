#pragma once

#include <string>
#include <vector>

#include "tensorkeep/model.hpp"

// Saving a model into its own folder, which may have changed since the model was opened.
namespace tensorkeep {

/// The files that steps have changed, or that are no longer as the model knows them. Throws if they
/// would have to change at the same moment as the weights.
std::vector<std::string> configs_to_update(const Model& model);

/// Whether a file of the model is a config that differs in more than its dtype from the one in its
/// folder now, so that the weights there and the model's would each be misread with the other's.
bool describes_other_weights(const Model& model, const std::string& name);

/// Call it before `names` are replaced. It leaves the opened model with the old ones, and reports
/// what is put back and what no longer fits. `replaced` has the files of weights that go too.
void prepare_update(const Model& model, const std::vector<std::string>& names,
                    const std::vector<std::string>& replaced, Report& report);

}  // namespace tensorkeep
