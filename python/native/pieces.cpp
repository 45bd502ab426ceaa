// The manifest of a distributed checkpoint, for `tensorkeep.torch.dcp`.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "core/base/fail.hpp"
#include "interpreter.hpp"
#include "models/plans/manifest.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep::python {
namespace {

/// A file's number, the name of a tensor in it, where that belongs in the whole, and its shape.
using PieceRow = std::tuple<std::size_t, std::string, Shape, Shape>;
/// A name, a dtype, a shape and the pieces.
using TensorRow = std::tuple<std::string, nb::str, Shape, std::vector<PieceRow>>;
/// A name, a file's number and the name of a tensor in it.
using ValueRow = std::tuple<std::string, std::size_t, std::string>;

Manifest::Entry manifest_entry_of(const TensorRow& row) {
  const auto& [name, dtype, shape, pieces] = row;
  Manifest::Entry entry{name, {dtype_named(dtype), shape}};
  entry.pieces.reserve(pieces.size());
  for (const auto& [file, stored_name, start, size] : pieces)
    entry.pieces.push_back({file, stored_name, Box::whole(size), start});
  return entry;
}

void write_manifest_at(nb::handle path, std::string id, std::vector<std::string> files,
                       nb::handle metadata, const std::vector<TensorRow>& tensors,
                       const std::vector<ValueRow>& values, std::optional<std::string> paths,
                       bool durable) {
  Manifest manifest{std::move(id), std::move(files), metadata_of(metadata)};
  manifest.tensors.reserve(tensors.size());
  for (const TensorRow& row : tensors) manifest.tensors.push_back(manifest_entry_of(row));
  for (const auto& [name, file, stored_name] : values)
    manifest.values.push_back({name, file, stored_name});
  manifest.paths = std::move(paths);

  const Location target = path_text_of(path);
  without_gil([&] {
    with_file(target.text(), [&] {
      const std::string text = manifest_json(manifest);
      const auto output = check_writable(target).create(target, {.durable = durable});
      output->prepare(text.size());
      output->write(0, std::as_bytes(std::span(text)));
      output->commit();
    });
  });
}

nb::tuple read_manifest_at(nb::handle path) {
  const Location source = path_text_of(path);
  const Manifest manifest = without_gil(
      [&] { return with_file(source.text(), [&] { return read_manifest(*source_at(source)); }); });
  nb::list values;
  for (const auto& [name, file, stored_name] : manifest.values)
    values.append(nb::make_tuple(name, file, stored_name));
  return nb::make_tuple(manifest.files, values, manifest.paths);
}

}  // namespace

void bind_pieces(nb::module_& module) {
  using namespace nb::literals;
  module.attr("manifest_name") = manifest_name;
  module.attr("set_id_key") = set_id_key;
  module.def("write_manifest", write_manifest_at, "path"_a, nb::kw_only(), "id"_a, "files"_a,
             "metadata"_a.none(), "tensors"_a, "values"_a, "paths"_a.none(), "durable"_a);
  module.def("read_manifest", read_manifest_at);
}

}  // namespace tensorkeep::python
