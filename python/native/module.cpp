#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "tensorkeep/checksums.hpp"
#include "tensorkeep/limits.hpp"
#include "tensorkeep/threads.hpp"
#include "tensorkeep/version.hpp"

NB_MODULE(_native, module) {
  namespace tk = tensorkeep;
  // Tensors that are still alive at exit are no leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = tk::version;
  module.def("num_threads", tk::num_threads);
  module.def("set_num_threads", tk::set_num_threads);
  module.attr("checksums_key") = tk::checksums_key;
  module.def("limit_names", tk::limit_names);
  module.def("get_limit", [](std::string_view name) { return get_limit(tk::limit_named(name)); });
  module.def("set_limit", [](std::string_view name, std::uint64_t value) {
    set_limit(tk::limit_named(name), value);
  });
  tk::python::bind_errors(module);
  tk::python::bind_adapter(module);
  tk::python::bind_buffer(module);
  tk::python::bind_catalog(module);
  tk::python::bind_convert(module);
  tk::python::bind_lazy_tensor(module);
  tk::python::bind_locations(module);
  tk::python::bind_pieces(module);
  tk::python::bind_prefetch(module);
  tk::python::bind_ranks(module);
  tk::python::bind_scan(module);
  tk::python::bind_stores(module);
  tk::python::bind_writer(module);
  tk::python::bind_stream_writer(module);
}
