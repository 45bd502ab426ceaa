#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "adapter.hpp"
#include "borrowed.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "errors.hpp"
#include "file_objects.hpp"
#include "interpreter.hpp"
#include "selection.hpp"
#include "tensorkeep/measure.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/partition.hpp"
#include "tensorkeep/safetensors.hpp"
#include "transforms/measure/same_bytes.hpp"
#include "writer.hpp"

namespace tensorkeep::python {
namespace {

/// A name, a dtype, and the address and size of the memory to fill.
using Destination = std::tuple<std::string, nb::str, std::uintptr_t, std::uint64_t>;

/// A new name, and the start and size of a box in the tensor of another.
using Part = std::tuple<std::string, std::string, Shape, Shape>;

void fill_device(const Checkpoint& wanted, std::span<const std::span<std::byte>> memory,
                 const DeviceStream& stream) {
  std::vector<std::uint64_t> addresses;
  addresses.reserve(memory.size());
  for (const auto span : memory) {
    const auto& [name, tensor] = wanted.tensors[addresses.size()];
    if (span.size() != tensor.bytes()) {
      throw make_error(ErrorCode::invalid_argument, "it needs {} bytes, not {}", tensor.bytes(),
                       span.size())
          .in_tensor(name);
    }
    addresses.push_back(reinterpret_cast<std::uintptr_t>(span.data()));
  }
  load_to_device(wanted, addresses, stream, interruptible());
}

/// What stands behind `tensorkeep.open`: any checkpoint, whose tensors are read into owned memory.
class Catalog {
 public:
  static Catalog open(nb::handle path, const nb::dict& given) {
    const OpenOptions options = given.size() > 0 ? open_options_of(given) : OpenOptions();
    return in_stage("open", [&] {
      if (is_file_object(path)) {
        const auto source = file_object_source(path);
        return Catalog(without_gil([&] { return open_model(source, options); }), source->name());
      }
      const std::filesystem::path local = path_of(path);
      return Catalog(without_gil([&] { return open_model(local, options); }), local.native());
    });
  }

  static Catalog of(const SafetensorsFile& file) {
    return {{file.checkpoint(), "safetensors"}, file.source()->name()};
  }

  static Catalog snapshot(const nb::dict& views, nb::handle metadata) {
    const Checkpoint borrowed =
        in_stage("serialize", [&] { return borrowed_checkpoint(views, metadata); });
    std::vector<Buffer> copies = without_gil([&] { return load(borrowed, interruptible()); });
    Checkpoint owned{.metadata = borrowed.metadata};
    for (std::size_t index = 0; index < copies.size(); ++index) {
      const auto& [name, tensor] = borrowed.tensors[index];
      owned.tensors.add(name, memory_tensor(tensor.type(), Bytes::of(std::move(copies[index]))));
    }
    return {{std::move(owned)}, ""};
  }

  const std::string& format() const { return model_.format; }
  nb::object metadata() const { return to_python(model_.checkpoint.metadata); }
  std::size_t size() const { return all().size(); }
  bool contains(nb::handle name) const { return all().find(name_of(name)) != nullptr; }

  nb::list keys() const {
    nb::list names;
    for (const NamedTensor& entry : all()) names.append(to_str(entry.name));
    return names;
  }

  nb::list files() const {
    nb::list names;
    for (const ModelFile& file : model_.files) {
      names.append(nb::bytes(file.name.data(), file.name.size()));
    }
    return names;
  }

  nb::dict skipped() const { return to_python(model_.checkpoint.skipped); }
  nb::list unsafe_imports() const { return to_printable_list(model_.unsafe_imports); }

  nb::dict quantized() const {
    nb::dict weights;
    for (const QuantizedWeight& each : model_.checkpoint.quantized) {
      weights[to_str(each.name)] = nb::make_tuple(each.scheme, nb::tuple(to_list(each.type.shape)),
                                                  each.bits(), nb::tuple(nb::cast(each.parts)));
    }
    return weights;
  }

  nb::tuple describe(nb::handle name) const {
    const Tensor& tensor = all().at(name_of(name));
    return nb::make_tuple(to_str(dtype_name(tensor.dtype())), to_list(tensor.shape()),
                          tensor.bytes());
  }

  /// None for an advanced index.
  nb::object slice(nb::handle name, nb::handle key, Adapter& adapter) const {
    const std::string_view text = name_of(name);
    return with_file(name_, [&] {
      return with_tensor(text, [&]() -> nb::object {
        const Tensor& whole = all().at(text);
        adapter.check(whole.dtype(), whole.shape());
        auto selection = parse_selection(key, whole.shape());
        if (!selection) return nb::none();
        const TensorType type{whole.dtype(), std::move(selection->shape)};
        adapter.check(type.dtype, type.shape);
        return adapter.load(text, tensorkeep::slice(adapter.prepare(whole), selection->slices),
                            type);
      });
    });
  }

  nb::dict tensors(Adapter& adapter, nb::handle cast_to,
                   const std::optional<std::vector<std::string>>& names) const {
    return with_file(name_, [&] {
      std::optional<Checkpoint> casted;
      if (!cast_to.is_none()) casted = cast(model_.checkpoint, dtype_named(cast_to));
      const TensorMap& tensors = casted ? casted->tensors : all();
      TensorMap chosen;
      for (const std::string& name : names.value_or(std::vector<std::string>())) {
        chosen.add(name, tensors.at(name));
      }
      nb::dict result;
      adapter.load_all(names ? chosen : tensors, result);
      return result;
    });
  }

  void fill(const std::vector<Destination>& destinations, nb::handle device) const {
    const std::optional<DeviceStream> stream = device_stream_of(device);
    with_file(name_, [&] {
      Checkpoint wanted;
      std::vector<std::span<std::byte>> memory;
      memory.reserve(destinations.size());
      for (const auto& [name, dtype, address, size] : destinations) {
        wanted.tensors.add(name, cast(all().at(name), dtype_named(dtype)));
        // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give addresses as integers
        memory.emplace_back(reinterpret_cast<std::byte*>(address), size);
      }
      without_gil([&] {
        if (stream) return fill_device(wanted, memory, *stream);
        // A model made without initialising it has no pages yet.
        for (const auto span : memory) advise_huge_pages(span);
        load_into(wanted, memory, interruptible());
      });
    });
  }

  Catalog cast_to(nb::handle dtype) const {
    return derived(cast(model_.checkpoint, dtype_named(dtype)));
  }

  Catalog parts(const std::vector<Part>& boxes) const {
    Checkpoint cropped;
    for (const auto& [key, name, start, size] : boxes) {
      const Box box{start, size};
      const Tensor& whole =
          with_file(name_, [&, &wanted = name]() -> const Tensor& { return all().at(wanted); });
      cropped.tensors.add(key, with_tensor(name, [&] { return crop(whole, box); }));
    }
    return derived(std::move(cropped));
  }

  Partition partition(nb::handle plan, unsigned world_size, unsigned stages) const {
    Plan rules = parse_plan(text_of(plan, "the plan"));
    return with_file(
        name_, [&] { return Partition(model_.checkpoint, std::move(rules), world_size, stages); });
  }

  Catalog share(const Partition& partition, unsigned rank, unsigned stage) const {
    return derived(with_file(name_, [&] { return partition.share(rank, stage); }));
  }

  nb::bytes sample(nb::handle name, std::uint64_t size) const {
    const Tensor& tensor = all().at(name_of(name));
    std::vector<std::byte> bytes(std::min(size, tensor.bytes()));
    without_gil([&] { tensor.read_bytes(0, bytes); });
    return nb::bytes(bytes.data(), bytes.size());
  }

  bool same_values(nb::handle first, nb::handle second) const {
    const Tensor& left = all().at(name_of(first));
    const Tensor& right = all().at(name_of(second));
    return without_gil([&] { return have_same_bytes(left, right); });
  }

  std::string hash() const {
    return with_file(name_, [&] {
      return without_gil([&] { return tensorkeep::hash(model_.checkpoint, interruptible()); });
    });
  }

  void save(nb::handle target, bool durable) const {
    in_stage("serialize", [&] { save_to(model_.checkpoint, target, durable); });
  }

 private:
  Catalog(Model model, std::string name) : model_(std::move(model)), name_(std::move(name)) {}

  Catalog derived(Checkpoint checkpoint) const {
    return {{std::move(checkpoint), model_.format, model_.files}, name_};
  }
  static std::string_view name_of(nb::handle name) { return text_of(name, "a tensor's name"); }
  const TensorMap& all() const { return model_.checkpoint.tensors; }

  Model model_;
  std::string name_;
};

}  // namespace

void bind_catalog(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Catalog>(module, "Catalog")
      .def_static("open", &Catalog::open, "path"_a.none(), "options"_a = nb::dict())
      .def_static("of", &Catalog::of)
      .def_static("snapshot", &Catalog::snapshot, "views"_a, "metadata"_a.none())
      .def("__len__", &Catalog::size)
      .def("__contains__", &Catalog::contains)
      .def("format", &Catalog::format)
      .def("metadata", &Catalog::metadata)
      .def("keys", &Catalog::keys)
      .def("files", &Catalog::files)
      .def("skipped", &Catalog::skipped)
      .def("unsafe_imports", &Catalog::unsafe_imports)
      .def("quantized", &Catalog::quantized)
      .def("describe", &Catalog::describe)
      .def("slice", &Catalog::slice, "name"_a, "key"_a.none(), "adapter"_a)
      .def("tensors", &Catalog::tensors, "adapter"_a, "cast_to"_a.none(), "names"_a.none())
      .def("fill", &Catalog::fill, "destinations"_a, "device"_a = nb::none())
      .def("cast", &Catalog::cast_to)
      .def("parts", &Catalog::parts)
      .def("partition", &Catalog::partition)
      .def("share", &Catalog::share)
      .def("sample", &Catalog::sample)
      .def("same_values", &Catalog::same_values)
      .def("hash", &Catalog::hash)
      .def("save", &Catalog::save, "target"_a.none(), "durable"_a);
}

}  // namespace tensorkeep::python
