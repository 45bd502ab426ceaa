#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "catalog.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "errors.hpp"
#include "interpreter.hpp"
#include "steps.hpp"
#include "tensorkeep/measure.hpp"
#include "transforms/measure/same_bytes.hpp"
#include "writer.hpp"

namespace tensorkeep::python {
namespace {

std::string_view tensor_name_of(nb::handle name) { return text_of(name, "a tensor's name"); }

nb::list files_of(Catalog& catalog) {
  nb::list names;
  for (const ModelFile& file : catalog.model().files)
    names.append(nb::bytes(file.name.data(), file.name.size()));
  return names;
}

nb::list other_files_in(Catalog& catalog) {
  const Model& model = catalog.model();
  nb::list names;
  for (const std::string& name : without_gil([&] { return other_files_of(model).names; }))
    names.append(nb::bytes(name.data(), name.size()));
  return names;
}

nb::object read_other_file(Catalog& catalog, const nb::bytes& name, std::uint64_t most_bytes) {
  const Model& model = catalog.model();
  const std::string path(name.c_str(), name.size());
  const auto content = without_gil([&]() -> std::optional<std::string> {
    const auto file = model.folder ? model.folder->open(path) : nullptr;
    if (!file || file->size() > most_bytes) return std::nullopt;
    return read_text(*file);
  });
  return content ? nb::object(nb::bytes(content->data(), content->size())) : nb::none();
}

nb::list warnings_of(Catalog& catalog) {
  nb::list warnings;
  for (const Note& note : report_on(catalog.model()).left_alone)
    warnings.append(to_str(printable(note.name) + ": " + note.reason));
  return warnings;
}

nb::dict quantized_of(Catalog& catalog) {
  nb::dict weights;
  for (const QuantizedWeight& each : catalog.model().checkpoint.quantized) {
    weights[to_str(each.name)] = nb::make_tuple(each.scheme, nb::tuple(to_list(each.type.shape)),
                                                each.bits(), nb::tuple(nb::cast(each.parts)));
  }
  return weights;
}

nb::tuple describe_tensor(const Catalog& catalog, nb::handle name) {
  const Header::Entry entry = catalog.entry(catalog.index_of(tensor_name_of(name)));
  return nb::make_tuple(to_str(dtype_name(entry.dtype)), to_list(entry.shape), entry.range.size);
}

nb::bytes first_bytes(const Catalog& catalog, nb::handle name, std::uint64_t size) {
  const Tensor tensor = catalog.tensor_named(tensor_name_of(name));
  std::vector<std::byte> bytes(std::min(size, tensor.bytes()));
  without_gil([&] { tensor.read_bytes(0, bytes); });
  return nb::bytes(bytes.data(), bytes.size());
}

bool have_same_values(const Catalog& catalog, nb::handle first, nb::handle second) {
  const Tensor left = catalog.tensor_named(tensor_name_of(first));
  const Tensor right = catalog.tensor_named(tensor_name_of(second));
  return without_gil([&] { return have_same_bytes(left, right); });
}

std::string hash_of(Catalog& catalog) {
  const Checkpoint& checkpoint = catalog.model().checkpoint;
  return with_file(catalog.name(), [&] {
    return without_gil([&] { return tensorkeep::hash(checkpoint, interruptible()); });
  });
}

void save_catalog(Catalog& catalog, nb::handle target, bool durable) {
  in_stage("serialize", [&] { save_to(catalog.model().checkpoint, target, durable); });
}

Catalog catalog_of_one(const Catalog* origin, std::string name, const Tensor& tensor) {
  Model model;
  model.checkpoint.tensors.add(std::move(name), tensor);
  return {std::move(model), origin != nullptr ? origin->name() : ""};
}

void bind_descriptions(LockedClass<Catalog>& catalog) {
  using namespace nb::literals;
  catalog.def("__len__", &Catalog::size)
      .def("__contains__",
           [](const Catalog& self, nb::handle name) { return self.contains(tensor_name_of(name)); })
      .def("keys", &Catalog::keys, "by_name"_a = false)
      .def(
          "index_of",
          [](const Catalog& self, nb::handle name) { return self.index_of(tensor_name_of(name)); },
          "name"_a.none())
      .def("dtype", [](const Catalog& self,
                       std::size_t index) { return to_str(dtype_name(self.entry(index).dtype)); })
      .def("shape",
           [](const Catalog& self, std::size_t index) { return to_list(self.entry(index).shape); })
      .def("name",
           [](const Catalog& self, std::size_t index) { return to_str(self.entry(index).name); })
      .def("data_offsets", &Catalog::data_offsets)
      .def("describe", describe_tensor)
      .def("metadata", &Catalog::metadata)
      .def("format", [](Catalog& self) { return self.model().format; })
      .def("is_pickle", &Catalog::is_pickle)
      .def("files", files_of)
      .def("other_files", other_files_in)
      .def("read_other_file", read_other_file)
      .def("skipped", [](Catalog& self) { return to_python(self.model().checkpoint.skipped); })
      .def("warnings", warnings_of)
      .def("unsafe_imports",
           [](Catalog& self) { return to_printable_list(self.model().unsafe_imports); })
      .def("quantized", quantized_of);
}

}  // namespace

void bind_catalog(nb::module_& module) {
  using namespace nb::literals;
  LockedClass<Catalog> catalog(module, "Catalog");
  bind_descriptions(catalog);
  bind_steps(catalog);
  catalog.def_static("open", &Catalog::open, "target"_a.none(), "options"_a)
      .def_static("open_each", &Catalog::open_each)
      .def_static("open_file", &Catalog::open_file, "target"_a.none(), "mapped"_a.none(),
                  "verify"_a)
      .def_static("open_state", &Catalog::open_state, "target"_a.none(), "mapped"_a, "verify"_a)
      .def_static("from_bytes", &Catalog::from_bytes, "data"_a.none(), "verify"_a)
      .def_static("snapshot", &Catalog::snapshot, "views"_a, "metadata"_a.none())
      .def_static("of_one", catalog_of_one, "origin"_a.none(), "name"_a, "tensor"_a)
      .def("lazy", &Catalog::tensor_at)
      .def("cast", &Catalog::cast)
      .def("parts", &Catalog::parts)
      .def("packed_builtin_plan",
           [](Catalog& self) -> nb::object {
             const Model& model = self.model();
             const auto plan = without_gil([&] { return packed_builtin_plan(model); });
             return plan ? nb::object(to_str(*plan)) : nb::none();
           })
      .def("partition", &Catalog::partition)
      .def("share", &Catalog::share, "partition"_a, "rank"_a, "stage"_a, "cast_to"_a.none())
      .def("tensors", &Catalog::tensors, "adapter"_a, "cast_to"_a.none(), "names"_a.none())
      .def("tensor", &Catalog::tensor)
      .def("slice", &Catalog::slice, "index"_a, "key"_a.none(), "adapter"_a)
      .def("slice_shape", &Catalog::slice_shape, "index"_a, "key"_a.none(), "adapter"_a)
      .def("upload", &Catalog::upload, "index"_a, "key"_a.none(), "dtype"_a, "target"_a)
      .def("stop_reading_ahead", &Catalog::stop_reading_ahead)
      .def("raw", &Catalog::raw)
      .def("fill", &Catalog::fill, "destinations"_a, "device"_a = nb::none())
      .def("sample", first_bytes)
      .def("same_values", have_same_values)
      .def("hash", hash_of)
      .def("save", save_catalog, "target"_a.none(), "durable"_a);
}

}  // namespace tensorkeep::python
