#include "base/fail.hpp"
#include "base/memory.hpp"
#include "borrowed.hpp"
#include "errors.hpp"
#include "interpreter.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::python {
namespace {

void save_views(const nb::dict& views, nb::handle filename, nb::handle metadata, bool durable) {
  const std::filesystem::path path = path_of(filename);
  in_stage("serialize", [&] {
    const Checkpoint checkpoint =
        with_file(path.native(), [&] { return borrowed_checkpoint(views, metadata); });
    without_gil([&] { save(checkpoint, path, {.durable = durable, .transfer = interruptible()}); });
  });
}

nb::object serialize_views(const nb::dict& views, nb::handle metadata) {
  nb::object bytes;
  const auto reserve = [&](std::uint64_t size) {
    const HeldGil held;
    bytes = nb::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
    if (!bytes.is_valid()) throw nb::python_error();
    auto* start = reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr()));
    advise_huge_pages({start, size});
    return start;
  };
  in_stage("serialize", [&] {
    const Checkpoint checkpoint = borrowed_checkpoint(views, metadata);
    without_gil([&] { serialize_into(checkpoint, reserve, interruptible()); });
  });
  return bytes;
}

}  // namespace

void bind_writer(nb::module_& module) {
  using namespace nb::literals;
  module.def("save", save_views, "views"_a, "filename"_a.none(), "metadata"_a.none(), "durable"_a);
  module.def("serialize", serialize_views, "views"_a, "metadata"_a.none());
}

}  // namespace tensorkeep::python
