#include "errors.hpp"

#include <nanobind/stl/string.h>

#include "core/base/text.hpp"

namespace tensorkeep::python {

void set_python_error(const Error& error, const char* stage) {
  try {
    const nb::object exception =
        nb::module_::import_("tensorkeep._errors")
            .attr("from_native")(stage, printable(error.message()), error.phrase(),
                                 error.system_error(),
                                 nb::bytes(error.file().data(), error.file().size()));
    if (error.code() == ErrorCode::unsupported || error.code() == ErrorCode::limit_exceeded)
      exception.attr("_is_unsupported") = true;
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  } catch (nb::python_error& failure) {
    failure.restore();
  }
}

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_python_error(error, "read");
    }
  });
}

}  // namespace tensorkeep::python
