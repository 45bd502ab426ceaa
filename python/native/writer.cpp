#include "writer.hpp"

#include "borrowed.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "errors.hpp"
#include "file_objects.hpp"
#include "interpreter.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/shards.hpp"

namespace tensorkeep::python {
namespace {

void save_views(const nb::dict& views, nb::handle target, nb::handle metadata, bool durable) {
  const std::string name = is_file_object(target) ? "" : path_text_of(target);
  in_stage("serialize", [&] {
    save_to(with_file(name, [&] { return borrowed_checkpoint(views, metadata); }), target, durable);
  });
}

void save_shards(const nb::dict& views, nb::handle folder, nb::handle max_size, nb::handle metadata,
                 bool durable) {
  const std::filesystem::path path = path_of(folder);
  in_stage("serialize", [&] {
    const ShardOptions options{parse_size(text_of(max_size, "a size")), durable, interruptible()};
    const Checkpoint checkpoint = borrowed_checkpoint(views, metadata);
    without_gil([&] { save_sharded(checkpoint, path, options); });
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

void save_to(const Checkpoint& checkpoint, nb::handle target, bool durable) {
  if (is_file_object(target)) {
    const auto output = file_object_output(target);
    without_gil([&] { save(checkpoint, *output, interruptible()); });
    return;
  }
  const std::filesystem::path path = path_of(target);
  without_gil([&] { save(checkpoint, path, {.durable = durable, .transfer = interruptible()}); });
}

void bind_writer(nb::module_& module) {
  using namespace nb::literals;
  module.def("save", save_views, "views"_a, "filename"_a.none(), "metadata"_a.none(), "durable"_a);
  module.def("save_sharded", save_shards, "views"_a, "folder"_a.none(), "max_size"_a,
             "metadata"_a.none(), "durable"_a);
  module.def("serialize", serialize_views, "views"_a, "metadata"_a.none());
}

}  // namespace tensorkeep::python
