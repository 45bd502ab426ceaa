#pragma once

#include <nanobind/nanobind.h>

namespace tensorkeep::python {

namespace nb = nanobind;

void bind_errors(nb::module_& module);
void bind_adapter(nb::module_& module);
void bind_buffer(nb::module_& module);
void bind_catalog(nb::module_& module);
void bind_convert(nb::module_& module);
void bind_lazy_tensor(nb::module_& module);
void bind_locations(nb::module_& module);
void bind_pieces(nb::module_& module);
void bind_prefetch(nb::module_& module);
void bind_ranks(nb::module_& module);
void bind_scan(nb::module_& module);
void bind_stores(nb::module_& module);
void bind_writer(nb::module_& module);
void bind_stream_writer(nb::module_& module);

}  // namespace tensorkeep::python
