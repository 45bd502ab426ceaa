#include "tensorkeep/stream_writer.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "borrowed.hpp"
#include "core/base/fail.hpp"
#include "errors.hpp"
#include "file_objects.hpp"
#include "interpreter.hpp"

namespace tensorkeep::python {
namespace {

using Declared = std::tuple<nb::object, nb::str, Shape>;

/// `tensorkeep.Writer` keeps other threads out.
class Writer {
 public:
  Writer(nb::handle target, const std::vector<Declared>& tensors, nb::handle metadata, bool durable)
      : output_(is_file_object(target) ? file_object_output(target) : nullptr),
        writer_(in_stage("serialize", [&] { return start(target, tensors, metadata, durable); })) {}

  std::vector<std::string> remaining() const { return writer_.remaining(); }

  void write(nb::handle name, nb::handle view) {
    const std::string_view text = text_of(name, "a tensor's name");
    in_stage("serialize", [&] {
      const Tensor tensor = with_tensor(text, [&] { return borrowed_tensor(view); });
      without_gil([&] { writer_.write(text, tensor); });
    });
  }

  void commit() {
    in_stage("serialize", [&] { without_gil([&] { writer_.commit(); }); });
  }

  void abandon() {
    without_gil([&] { const StreamWriter dropped = std::move(writer_); });
  }

 private:
  StreamWriter start(nb::handle target, const std::vector<Declared>& tensors, nb::handle metadata,
                     bool durable) const {
    Declaration declaration{.metadata = metadata_of(metadata)};
    for (const auto& [name, dtype, shape] : tensors) {
      declaration.tensors.push_back(
          {std::string(text_of(name, "a tensor's name")), {dtype_named(dtype), shape}});
    }
    if (output_)
      return without_gil([&] { return StreamWriter(declaration, *output_, interruptible()); });
    const std::filesystem::path path = path_of(target);
    return without_gil([&] { return StreamWriter(declaration, path, {durable, interruptible()}); });
  }

  std::unique_ptr<Output> output_;
  StreamWriter writer_;
};

}  // namespace

void bind_stream_writer(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Writer>(module, "StreamWriter")
      .def(nb::init<nb::handle, const std::vector<Declared>&, nb::handle, bool>(),
           "target"_a.none(), "tensors"_a, "metadata"_a.none(), "durable"_a)
      .def("remaining", &Writer::remaining)
      .def("write", &Writer::write, "name"_a.none(), "view"_a)
      .def("commit", &Writer::commit)
      .def("abandon", &Writer::abandon);
}

}  // namespace tensorkeep::python
