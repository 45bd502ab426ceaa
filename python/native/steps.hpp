#pragma once

#include "catalog.hpp"
#include "locked_class.hpp"

namespace tensorkeep::python {

/// Adds the methods that derive one model from another, and the one that saves a whole model.
void bind_steps(LockedClass<Catalog>& catalog);

}  // namespace tensorkeep::python
