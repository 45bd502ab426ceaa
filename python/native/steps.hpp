#pragma once

#include "catalog.hpp"

namespace tensorkeep::python {

/// Adds the methods that derive one model from another, and the one that saves a whole model.
void bind_steps(nb::class_<Catalog>& catalog);

}  // namespace tensorkeep::python
