#include <algorithm>
#include <map>
#include <optional>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip.hpp"
#include "formats/format.hpp"
#include "formats/keras/contents.hpp"
#include "formats/keras/names.hpp"
#include "formats/keras/roles.hpp"

namespace tensorkeep {
namespace {

constexpr const char* weights_name = "model.weights.h5";
constexpr const char* config_name = "config.json";
constexpr const char* metadata_name = "metadata.json";
constexpr std::string_view index_ending = ".weights.json";

/// Weights are still read if what describes them is not JSON that we can parse. Gives the text.
std::string parse_if_possible(const SourcePtr& file, const char* name,
                              std::optional<JsonDocument>& document, Collector& out) {
  if (!file) return {};
  std::string text = read_text(*file);
  try {
    document.emplace(text, name, ErrorCode::corrupt);
  } catch (const Error&) {
    out.skip(name, "JSON that cannot be parsed");
  }
  return text;
}

/// `config` and `metadata` may be null.
std::vector<Tensor> import_weights(const SourcePtr& weights, const SourcePtr& config,
                                   const SourcePtr& metadata, Collector& out) {
  std::optional<JsonDocument> model, about;
  std::string config_text = parse_if_possible(config, config_name, model, out);
  parse_if_possible(metadata, metadata_name, about, out);
  const auto held = std::make_shared<keras::Contents>();
  keras::Contents& contents = *held;
  contents.add_file(weights, out);
  const std::string_view version = about ? about->text_or(about->root(), "keras_version")
                                         : contents.group("")->text("keras_version").value_or("");
  if (!version.empty()) out.add_metadata("keras_version", version);
  const auto layers = model ? keras::LayerConfig(model->root()) : keras::LayerConfig();
  out.set_roles(keras::roles_of(held, std::move(config_text)));
  return add_datasets(contents, names_of(contents, layers), out);
}

/// A member's CRC is checked by the read that completes it. This reads what no tensor will.
void read_between(const std::vector<Tensor>& tensors, const ZipMember& member) {
  // Smaller reads do not count towards the CRC.
  constexpr std::uint64_t least = 4 * kib;
  std::uint64_t at = 0;
  const auto read_up_to = [&](std::uint64_t end) {
    if (at >= end) return;
    member.scan({at, std::min(std::max(end - at, least), member.size() - at)}, [](auto) {});
  };
  for (const Tensor& tensor : tensors) {
    const auto extent = tensor.extent();
    if (!extent || extent->source.get() != &member || extent->range.size < least) continue;
    read_up_to(extent->range.offset);
    at = std::max(at, extent->range.exclusive_end());
  }
  read_up_to(member.size());
}

const ZipEntry* last_called(const Zip& zip, std::string_view name) {
  const auto& entries = zip.entries();
  const auto found = std::find_if(entries.rbegin(), entries.rend(),
                                  [&](const ZipEntry& entry) { return entry.name == name; });
  return found != entries.rend() ? &*found : nullptr;
}

void import_archive(const SourcePtr& source, Collector& out) {
  const Zip zip(source);
  const ZipEntry* weights = last_called(zip, weights_name);
  const ZipEntry* config = last_called(zip, config_name);
  const ZipEntry* metadata = last_called(zip, metadata_name);
  if (weights == nullptr) {
    fail(ErrorCode::unsupported,
         "the archive has no {}. Save the model again, with its weights in the default format",
         weights_name);
  }
  for (const ZipEntry& entry : zip.entries()) {
    if (&entry != weights && &entry != config && &entry != metadata && !entry.name.ends_with('/'))
      out.skip(entry.name, "a member beside the weights");
  }
  const auto open = [&](const ZipEntry* entry) { return entry ? zip.open(*entry) : nullptr; };
  const auto member = zip.open(*weights);
  const std::vector<Tensor> tensors = import_weights(member, open(config), open(metadata), out);
  // To list a compressed member is to inflate most of it already.
  if (weights->method != 0) return member->verify();
  read_between(tensors, *member);
}

/// The index maps each group of variables to the one or more shards that have them.
void import_shards(const Source& source, Collector& out) {
  const JsonDocument index(read_text(source), "the index", ErrorCode::corrupt);
  std::map<std::string, std::vector<std::string_view>> shards;
  for (const auto [group, files] :
       index.object(index.field(index.root(), "weight_map"), "weight_map")) {
    const auto add = [&, group = group](Json file) {
      shards[std::string(index.text(file, "a shard's name"))].push_back(group);
    };
    if (!files.is_array()) {
      add(files);
      continue;
    }
    for (const Json file : index.array(files, "a list of shards")) add(file);
  }
  if (shards.empty()) fail_damaged("the index lists no weights");

  const auto held = std::make_shared<keras::Contents>();
  keras::Contents& contents = *held;
  for (const auto& [name, groups] : shards) {
    const hdf5::File& file = contents.add_file(out.open_beside(name), out);
    for (const std::string_view group : groups) {
      if (file.find(file.root(), group) != nullptr) continue;
      fail(ErrorCode::corrupt,
           "its shard {} lacks {}, so it is of another save. Download or copy all of them again",
           quote(name), quote(group));
    }
  }
  out.set_roles(keras::roles_of(held, {}));
  add_datasets(contents, names_of(contents, {}), out);
}

bool probe(const Probe& file) {
  if (is_zip(file.start))
    return file.name.ends_with(".keras") || last_called(Zip(file.source), weights_name) != nullptr;
  // The header of a tar's first member would pass for a user block.
  if (is_tar(file.start)) return false;
  if (file.name.ends_with(index_ending)) return trimmed(file.start).starts_with('{');
  // To look past a long user block takes many reads, so the name must suggest it.
  const bool is_likely = file.name.ends_with(".h5") || file.name.ends_with(".hdf5");
  const Range start{0, is_likely ? file.source->size() : std::min(file.source->size(), 5 * kib)};
  return !file.start.starts_with("MATLAB") && hdf5::is_hdf5(*window(file.source, start, {}));
}

void import_file(const SourcePtr& source, Collector& out) {
  const std::string start = peek(*source, 0, 512);
  if (is_zip(start)) return import_archive(source, out);
  if (hdf5::is_hdf5(*source)) {
    import_weights(source, nullptr, nullptr, out);
  } else if (trimmed(start).starts_with('{')) {
    import_shards(*source, out);
  } else {
    fail_damaged("it does not start as an HDF5 file, a zip archive or an index of shards does");
  }
}

bool probe_folder(const Folder& /*folder*/, const Listing& listing) {
  return find_entry(listing, weights_name) != nullptr &&
         find_entry(listing, config_name) != nullptr;
}

void import_folder(const Listing& listing, Collector& out) {
  for (const FolderEntry& entry : listing) {
    if (entry.name != weights_name && (entry.name.ends_with(".h5") || entry.name == "assets"))
      out.skip(entry.name, "it lies beside the model's weights, and is not read");
  }
  const SourcePtr weights = out.open_beside(weights_name);
  import_weights(weights, out.folder().open(config_name), out.folder().open_if_there(metadata_name),
                 out);
}

}  // namespace

extern const Format keras_format{.name = "keras",
                                 .summary = "Keras 1 to 3, and plain HDF5",
                                 .endings = ".h5 .hdf5 .keras .weights.json",
                                 .probe = probe,
                                 .import = import_file,
                                 .probe_folder = probe_folder,
                                 .import_folder = import_folder,
                                 .find_code = code::find_in_keras};

}  // namespace tensorkeep
