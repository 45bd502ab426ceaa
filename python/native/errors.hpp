#pragma once

#include <utility>

#include "bindings.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep::python {

/// Sets the Python exception that `tensorkeep._errors.from_native` makes of `error`.
void set_python_error(const Error& error, const char* stage);

/// Runs `work`. The reference words and types its errors by the stage they come from.
template <class Work>
decltype(auto) in_stage(const char* stage, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const Error& error) {
    set_python_error(error, stage);
    throw nb::python_error();
  }
}

}  // namespace tensorkeep::python
