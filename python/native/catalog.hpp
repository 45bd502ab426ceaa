#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "adapter.hpp"
#include "core/base/fail.hpp"
#include "lookahead.hpp"
#include "mappings.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/partition.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::python {

/// The model behind every way of loading in Python; `_native.pyi` describes its methods. One that
/// `open_file` or `from_bytes` made answers from the header, and builds its `Model` only when
/// something needs the schemes. Needs the GIL.
class Catalog {
 public:
  /// A name, a dtype, and the address and size of the memory to fill.
  using Destination = std::tuple<std::string, nb::str, std::uintptr_t, std::uint64_t>;
  /// A new name, and the start and size of a box in the tensor of another.
  using Part = std::tuple<std::string, std::string, Shape, Shape>;

  /// `name` is what messages call it.
  Catalog(Model model, std::string name);
  static Catalog open(nb::handle target, const nb::dict& options);
  static std::vector<Catalog> open_each(const nb::list& targets, const nb::dict& options);
  static Catalog open_file(nb::handle target, std::optional<bool> mapped, bool verify);
  static Catalog open_state(nb::handle target, bool mapped, bool verify);
  static Catalog from_bytes(nb::handle data, bool verify);
  static Catalog snapshot(const nb::dict& views, nb::handle metadata);

  const Model& model();
  /// What messages call it.
  const std::string& name() const { return name_; }
  nb::object metadata() const;
  bool is_pickle() const { return is_pickle_; }
  std::size_t size() const { return file_ ? file_->header().size() : listed().size(); }
  bool contains(std::string_view name) const;
  nb::list keys(bool by_name) const;
  /// In storage order. Throws `not_found`.
  std::size_t index_of(std::string_view name) const;
  /// The range's offset means nothing unless the catalog is one file.
  Header::Entry entry(std::size_t index) const;
  Tensor tensor_at(std::size_t index) const;
  Tensor tensor_named(std::string_view name) const { return tensor_at(index_of(name)); }
  /// Runs `work`, and names the file and the tensor in its errors.
  template <class Work>
  auto about(std::size_t index, const Work& work) const -> decltype(work()) {
    return with_file(name_, [&] { return with_tensor(entry(index).name, work); });
  }
  /// Where the tensor starts and ends after the header. For a catalog of one file.
  std::pair<std::uint64_t, std::uint64_t> data_offsets(std::size_t index) const;

  Catalog cast(nb::handle dtype);
  Catalog parts(const std::vector<Part>& boxes) const;
  Partition partition(nb::handle plan, unsigned world_size, unsigned stages);
  Catalog share(const Partition& partition, unsigned rank, unsigned stage, nb::handle cast_to);

  // These read values, and are in materialize.cpp.
  nb::dict tensors(Adapter& adapter, nb::handle cast_to,
                   const std::optional<std::vector<std::string>>& names);
  nb::object tensor(std::size_t index, Adapter& adapter);
  nb::object slice(std::size_t index, nb::handle key, Adapter& adapter);
  nb::object slice_shape(std::size_t index, nb::handle key, Adapter& adapter) const;
  void upload(std::size_t index, nb::handle key, nb::handle dtype, nb::handle target);
  void stop_reading_ahead();
  nb::bytearray raw(std::size_t index) const;
  void fill(const std::vector<Destination>& destinations, nb::handle device) const;

 private:
  Catalog(SafetensorsFile file, bool verify);
  Catalog(std::shared_ptr<const Model> model, std::string name);

  const TensorMap& listed() const { return model_->checkpoint.tensors; }
  /// Made once for each dtype, as a caller may ask for one tensor at a time.
  const std::shared_ptr<const Model>& cast_model(DType dtype);
  std::optional<Buffer> try_view(std::size_t index, Range range, const Adapter& adapter);
  std::optional<Buffer> try_pickled_view(std::size_t index, const Adapter& adapter);
  /// `try_view` for one of a series of requests, which may be read ahead of.
  std::optional<Buffer> try_watched_view(std::size_t index, Range range, const Adapter& adapter);
  /// For a catalog of one file.
  Lookahead& lookahead();
  /// Gives `part`, which is all or some of a tensor, as `type`.
  nb::object give(std::size_t index, const Tensor& part, const TensorType& type, Adapter& adapter);

  std::optional<SafetensorsFile> file_;
  /// Where `file_` is. Empty for bytes and file objects.
  std::filesystem::path location_;
  /// Null unless that is a path.
  std::shared_ptr<const FileSource> local_;
  std::optional<Mappings> mappings_;
  bool is_pickle_ = false;
  std::optional<Mappings> pickle_mappings_;
  /// From `open_state`, for a file object: puts its position after the checkpoint.
  std::function<void()> leave_position_;
  std::shared_ptr<Lookahead> lookahead_;
  /// Null only with a `file_`.
  std::shared_ptr<const Model> model_;
  std::map<DType, std::shared_ptr<const Model>> casts_;
  std::string name_;
};

}  // namespace tensorkeep::python
