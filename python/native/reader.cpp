#include <nanobind/stl/optional.h>

#include <utility>

#include "adapter.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/base/url.hpp"
#include "errors.hpp"
#include "file_objects.hpp"
#include "interpreter.hpp"
#include "mappings.hpp"
#include "selection.hpp"
#include "tensorkeep/remote.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::python {
namespace {

/// What stands behind `safe_open`: one file, whose tensors are mapped or read.
class Reader {
 public:
  /// With no `mapped`, local files are mapped.
  static Reader open(nb::handle filename, std::optional<bool> mapped) {
    if (is_file_object(filename)) return from_source(file_object_source(filename), "open");
    const std::filesystem::path path = path_of(filename);
    if (is_url(path.native())) {
      return from_source(
          in_stage("open", [&] { return without_gil([&] { return open_source(path); }); }), "open");
    }
    std::shared_ptr<const FileSource> file;
    Reader reader(in_stage("open", [&] {
      return without_gil(
          [&] { return SafetensorsFile(file = std::make_shared<FileSource>(path)); });
    }));
    if (mapped.value_or(file->is_local())) reader.mappings_.emplace(file, reader.header().size());
    return reader;
  }

  static Reader from_bytes(nb::handle data) {
    return from_source(memory_source(bytes_of(data)), "deserialize");
  }

  /// A mapping could change after it was checked, so the result reads.
  Reader verifying() const {
    return Reader(without_gil([&] { return file_.verifying(); }));
  }

  SafetensorsFile file() const { return file_; }
  nb::object metadata() const { return to_python(header().metadata()); }

  nb::list keys(bool by_name) const {
    nb::list names;
    for (std::size_t rank = 0; rank < header().size(); ++rank) {
      names.append(to_str(header()[by_name ? header().by_name()[rank] : rank].name));
    }
    return names;
  }

  std::size_t index_of(nb::handle name) const {
    return file_.index_of(text_of(name, "a tensor's name"));
  }
  nb::str dtype(std::size_t index) const { return to_str(dtype_name(header()[index].dtype)); }
  nb::list shape(std::size_t index) const { return to_list(header()[index].shape); }

  nb::bytearray raw(std::size_t index) const {
    const Header::Entry entry = header()[index];
    nb::bytearray bytes;
    bytes.resize(entry.range.size);
    const std::span out(static_cast<std::byte*>(bytes.data()), entry.range.size);
    without_gil([&] {
      if (out.size() <= tile_bytes) return file_.source()->read_at(entry.range.offset, out);
      advise_huge_pages(out);
      Checkpoint single;
      single.tensors.add(std::string(entry.name), file_.tensor_at(index));
      load_into(single, {&out, 1}, interruptible());
    });
    check_signals();
    return bytes;
  }

  nb::object tensor(std::size_t index, Adapter& adapter) {
    const Header::Entry entry = header()[index];
    return about(entry.name, [&] {
      if (auto mapped = try_map(index, adapter)) return std::move(*mapped);
      return adapter.load(entry.name, adapter.prepare(file_.tensor_at(index)), entry.type());
    });
  }

  /// None for an advanced index.
  nb::object slice(std::size_t index, nb::handle key, Adapter& adapter) {
    const Header::Entry entry = header()[index];
    return about(entry.name, [&]() -> nb::object {
      adapter.check(entry.dtype, entry.shape);
      auto selection = parse_selection(key, entry.shape);
      if (!selection) return nb::none();
      const TensorType type{entry.dtype, std::move(selection->shape)};
      adapter.check(type.dtype, type.shape);

      const auto& source = mappings_ ? mappings_->pristine() : file_.source();
      const Tensor whole = adapter.prepare(stored_tensor(entry.type(), source, entry.range.offset));
      const Tensor part = tensorkeep::slice(whole, selection->slices);
      if (const auto extent = part.extent()) {
        if (auto view = try_view(index, extent->range, adapter)) {
          return adapter.wrap(std::move(*view), type.dtype, type.shape);
        }
      }
      return adapter.load(entry.name, part, type);
    });
  }

  nb::dict tensors(Adapter& adapter, nb::handle cast_to) {
    std::optional<Checkpoint> casted;
    if (!cast_to.is_none()) {
      const DType dtype = dtype_named(cast_to);
      casted = without_gil([&] { return cast(file_.checkpoint(), dtype); });
    }
    nb::dict result;
    TensorMap unmapped;
    {
      const CollectorPause pause;
      for (std::size_t index = 0; index < header().size(); ++index) {
        const Header::Entry entry = header()[index];
        const Tensor* changed = casted ? &casted->tensors[index].tensor : nullptr;
        if (changed != nullptr && changed->dtype() == entry.dtype) changed = nullptr;
        std::optional<nb::object> mapped;
        if (changed == nullptr) mapped = about(entry.name, [&] { return try_map(index, adapter); });
        if (!mapped) {
          unmapped.add(std::string(entry.name),
                       changed != nullptr ? *changed : file_.tensor_at(index));
        }
        // None holds the place, so that the dict keeps the file's order.
        result[to_str(entry.name)] = mapped ? std::move(*mapped) : nb::none();
        if (index % 4096 == 0) check_signals();
      }
    }
    with_file(name_, [&] { adapter.load_all(unmapped, result); });
    return result;
  }

 private:
  explicit Reader(SafetensorsFile file) : file_(std::move(file)), name_(file_.source()->name()) {}

  static Reader from_source(const std::shared_ptr<const Source>& source, const char* stage) {
    return Reader(
        in_stage(stage, [&] { return without_gil([&] { return SafetensorsFile(source); }); }));
  }

  const Header& header() const { return file_.header(); }

  template <class Work>
  auto about(std::string_view tensor, const Work& work) const -> decltype(work()) {
    return with_file(name_, [&] { return with_tensor(tensor, work); });
  }

  std::optional<Buffer> try_view(std::size_t index, Range range, const Adapter& adapter) {
    if (!mappings_ || !adapter.can_map(header()[index].dtype, range.offset)) return std::nullopt;
    return mappings_->view(index, range);
  }

  std::optional<nb::object> try_map(std::size_t index, Adapter& adapter) {
    const Header::Entry entry = header()[index];
    adapter.check(entry.dtype, entry.shape);
    auto view = try_view(index, entry.range, adapter);
    if (!view) return std::nullopt;
    return adapter.wrap(std::move(*view), entry.dtype, entry.shape);
  }

  SafetensorsFile file_;
  std::string name_;
  std::optional<Mappings> mappings_;
};

}  // namespace

void bind_reader(nb::module_& module) {
  using namespace nb::literals;
  const nb::class_<SafetensorsFile> file(module, "File");
  nb::class_<Reader>(module, "Reader")
      .def("file", &Reader::file)
      .def_static("open", &Reader::open, "filename"_a.none(), "mapped"_a.none())
      .def_static("from_bytes", &Reader::from_bytes, "data"_a.none())
      .def("verifying", &Reader::verifying)
      .def("metadata", &Reader::metadata)
      .def("keys", &Reader::keys, "by_name"_a)
      .def("index_of", &Reader::index_of, "name"_a.none())
      .def("dtype", &Reader::dtype)
      .def("shape", &Reader::shape)
      .def("raw", &Reader::raw)
      .def("tensor", &Reader::tensor)
      .def("slice", &Reader::slice, "index"_a, "key"_a.none(), "adapter"_a)
      .def("tensors", &Reader::tensors, "adapter"_a, "cast_to"_a.none());
}

}  // namespace tensorkeep::python
