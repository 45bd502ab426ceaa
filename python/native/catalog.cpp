#include "catalog.hpp"

#include <algorithm>
#include <utility>

#include "app/listed_files.hpp"
#include "app/open_adapters.hpp"
#include "app/open_state.hpp"
#include "buffers.hpp"
#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "errors.hpp"
#include "file_objects.hpp"
#include "interpreter.hpp"
#include "snapshot.hpp"
#include "stores/locations/location.hpp"
#include "tensorkeep/remote.hpp"

namespace tensorkeep::python {
namespace {

ListedFile listed_file_of(nb::handle target) {
  if (is_file_object(target)) return {.source = file_object_source(target)};
  return {.location = path_of(target)};
}

std::vector<ListedFile> listed_files_of(nb::handle targets) {
  std::vector<ListedFile> files;
  for (const nb::handle target : targets) files.push_back(listed_file_of(target));
  return files;
}

SafetensorsFile parsed(const std::shared_ptr<const Source>& source, const char* stage) {
  return in_stage(stage, [&] { return without_gil([&] { return SafetensorsFile(source); }); });
}

}  // namespace

Catalog::Catalog(SafetensorsFile file, bool verify)
    : file_(verify ? without_gil([&] { return file.verifying(); }) : std::move(file)),
      name_(file_->source()->name()) {}

Catalog::Catalog(std::shared_ptr<const Model> model, std::string name)
    : model_(std::move(model)), name_(std::move(name)) {}

Catalog::Catalog(Model model, std::string name)
    : Catalog(std::make_shared<const Model>(std::move(model)), std::move(name)) {}

Catalog Catalog::open(nb::handle target, const nb::dict& options) {
  const OpenOptions wanted = open_options_of(options);
  // An adapter is for the whole model, and not for each of its shards.
  OpenOptions plain = wanted;
  plain.adapters.clear();
  NamedModel opened = in_stage("open", [&] {
    const bool is_list = nb::isinstance<nb::list>(target) || nb::isinstance<nb::tuple>(target);
    const auto files = is_list ? listed_files_of(target) : std::vector{listed_file_of(target)};
    return without_gil([&] { return open_as_one(files, plain); });
  });
  if (!wanted.adapters.empty())
    opened.model = without_gil([&] { return with_adapters(std::move(opened.model), wanted); });
  return {std::move(opened.model), std::move(opened.name)};
}

std::vector<Catalog> Catalog::open_each(const nb::list& targets, const nb::dict& options) {
  const OpenOptions wanted = open_options_of(options);
  return in_stage("open", [&] {
    const auto files = listed_files_of(targets);
    std::vector<NamedModel> models = without_gil([&] { return open_in_runs(files, wanted); });
    std::vector<Catalog> catalogs;
    catalogs.reserve(models.size());
    for (NamedModel& each : models)
      catalogs.push_back(Catalog(std::move(each.model), std::move(each.name)));
    return catalogs;
  });
}

Catalog Catalog::open_file(nb::handle target, std::optional<bool> mapped, bool verify) {
  if (is_file_object(target)) return {parsed(file_object_source(target), "open"), verify};
  std::filesystem::path path = path_of(target);
  std::shared_ptr<const FileSource> local;
  const auto read_header = [&] {
    if (is_url(platform::text_of(path))) return SafetensorsFile(open_source(path));
    return SafetensorsFile(local = std::make_shared<FileSource>(path));
  };
  Catalog catalog(in_stage("open", [&] { return without_gil(read_header); }), verify);
  // A mapping could change after it was checked, so what is verified is read.
  if (local && !verify && (mapped ? *mapped : local->shares_pages()))
    catalog.mappings_.emplace(local, catalog.size());
  catalog.location_ = std::move(path);
  catalog.local_ = std::move(local);
  return catalog;
}

Catalog Catalog::open_state(nb::handle target, bool mapped, bool verify) {
  const SourcePtr object = is_file_object(target) ? file_object_source(target) : nullptr;
  std::filesystem::path path = object ? std::filesystem::path() : path_of(target);
  SourcePtr source = object ? reopened_if_plain(object) : nullptr;
  std::shared_ptr<const FileSource> local;
  StateFile state;
  std::optional<SafetensorsFile> file;
  const auto read_header = [&] {
    if (!object && is_url(platform::text_of(path))) {
      const Location location = resolved(path);
      if (is_folder(location)) fail_state_in_folder(location.text());
      source = source_at(location);
    } else if (!object) {
      source = local = std::make_shared<FileSource>(path);
    }
    state = state_file(source);
    check_holds_state(state);
    if (!state.is_pickle())
      file.emplace(object ? first_saved_state(state.content) : SafetensorsFile(state.content));
  };
  in_stage("open", [&] { without_gil(read_header); });

  std::uint64_t end = file ? file->source()->size() : 0;
  const auto translate = [&] {
    OpenedPickle opened =
        open_pickled_state(state, {.verify = verify ? Verify::always : Verify::never});
    end = opened.pickle.end;
    return std::move(opened.model);
  };
  const bool is_pickle = !file;
  Catalog catalog =
      file ? Catalog(std::move(*file), verify) : Catalog(without_gil(translate), source->name());
  catalog.is_pickle_ = is_pickle;
  // Places in what was inflated are none in the file.
  if (state.is_inflated()) {
    local = nullptr;
    path.clear();
    end = source->size();
  }
  // A mapping could change after it was checked, so what is verified is read.
  if (local && mapped && !verify)
    (is_pickle ? catalog.pickle_mappings_ : catalog.mappings_).emplace(local, catalog.size());
  if (object) {
    catalog.leave_position_ = [object, end] { leave_position_at(*object, end); };
    catalog.leave_position_();
  }
  if (!is_pickle) catalog.location_ = std::move(path);
  catalog.local_ = std::move(local);
  return catalog;
}

Catalog Catalog::from_bytes(nb::handle data, bool verify) {
  return {parsed(memory_source(bytes_of(data)), "deserialize"), verify};
}

Catalog Catalog::snapshot(const nb::dict& views, nb::handle metadata) {
  return {Model{snapshot_of(views, metadata)}, ""};
}

const Model& Catalog::model() {
  if (file_ && !model_) {
    Model made = without_gil([&, &file = *file_] {
      return with_schemes_beside(
          {file.checkpoint(), "safetensors", {{name_, file.source()->size()}}}, location_, name_);
    });
    // Another thread may have made it meanwhile, and be using it.
    if (!model_) model_ = std::make_shared<const Model>(std::move(made));
  }
  return *model_;
}

nb::object Catalog::metadata() const {
  return file_ ? to_python(file_->header().metadata()) : to_python(model_->checkpoint.metadata);
}

bool Catalog::contains(std::string_view name) const {
  return file_ ? file_->header().find(name).has_value() : listed().find(name) != nullptr;
}

nb::list Catalog::keys(bool by_name) const {
  nb::list names;
  if (file_) {
    const Header& header = file_->header();
    for (std::size_t rank = 0; rank < header.size(); ++rank)
      names.append(to_str(header[by_name ? header.by_name()[rank] : rank].name));
    return names;
  }
  for (const NamedTensor& each : listed()) names.append(to_str(each.name));
  if (by_name) names.sort();
  return names;
}

std::size_t Catalog::index_of(std::string_view name) const {
  if (file_) return file_->index_of(name);
  const Tensor* found = with_file(name_, [&] { return &listed().at(name); });
  // The entries are one array, so their addresses are in order.
  const auto address = [](const NamedTensor& each) { return &each.tensor; };
  return static_cast<std::size_t>(std::ranges::lower_bound(listed(), found, {}, address) -
                                  listed().begin());
}

Header::Entry Catalog::entry(std::size_t index) const {
  if (file_) return file_->header()[index];
  const auto& [name, tensor] = listed()[index];
  return {name, tensor.dtype(), tensor.shape(), {0, tensor.bytes()}};
}

std::pair<std::uint64_t, std::uint64_t> Catalog::data_offsets(std::size_t index) const {
  const Range range = entry(index).range;
  const std::uint64_t start = range.offset - (file_ ? file_->header().data_offset() : 0);
  return {start, start + range.size};
}

Tensor Catalog::tensor_at(std::size_t index) const {
  return file_ ? file_->tensor_at(index) : listed()[index].tensor;
}

const std::shared_ptr<const Model>& Catalog::cast_model(DType dtype) {
  if (const auto found = casts_.find(dtype); found != casts_.end()) return found->second;
  const Model& whole = model();
  Model casted{without_gil([&] { return tensorkeep::cast(whole.checkpoint, dtype); })};
  return casts_.emplace(dtype, std::make_shared<const Model>(std::move(casted))).first->second;
}

Catalog Catalog::cast(nb::handle dtype) { return {cast_model(dtype_named(dtype)), name_}; }

Catalog Catalog::parts(const std::vector<Part>& boxes) const {
  Checkpoint cropped;
  for (const auto& [key, name, start, size] : boxes) {
    const Box box{start, size};
    const Tensor whole = tensor_named(name);
    cropped.tensors.add(key, with_tensor(name, [&] { return crop(whole, box); }));
  }
  return {Model{std::move(cropped)}, name_};
}

Partition Catalog::partition(nb::handle plan, unsigned world_size, unsigned stages) {
  Plan rules = parse_plan(text_of(plan, "the plan"));
  const Checkpoint& whole = model().checkpoint;
  return with_file(name_, [&] {
    return without_gil([&] { return Partition(whole, std::move(rules), world_size, stages); });
  });
}

Catalog Catalog::share(const Partition& partition, unsigned rank, unsigned stage,
                       nb::handle cast_to) {
  Checkpoint own =
      with_file(name_, [&] { return without_gil([&] { return partition.share(rank, stage); }); });
  if (!cast_to.is_none()) {
    // The whole model says what is cast, since a share may hold a scale without its weight.
    const DType dtype = dtype_named(cast_to);
    const TensorMap& casted = cast_model(dtype)->checkpoint.tensors;
    own = tensorkeep::cast(own, dtype, [&](const NamedTensor& each) {
      return casted.at(each.name).dtype() != entry(index_of(each.name)).dtype;
    });
  }
  return {Model{std::move(own)}, name_};
}

}  // namespace tensorkeep::python
