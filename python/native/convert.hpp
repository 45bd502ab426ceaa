#pragma once

#include <vector>

#include "bindings.hpp"
#include "tensorkeep/save_model.hpp"
#include "tensorkeep/steps.hpp"

// The options and the report that `convert` shares with the steps.
namespace tensorkeep::python {

/// From pairs of the old text and the new.
std::vector<Renaming> renamings_of(nb::handle pairs);
/// From pairs of a glob and a dtype's name, or that of a type of GGUF.
std::vector<DTypeRule> dtype_rules_of(nb::handle pairs);
/// From what `_options.save_options` returns.
SaveModelOptions save_options_of(const nb::dict& given);
/// For `_report.report_from`.
nb::dict to_python(const Report& report);

}  // namespace tensorkeep::python
