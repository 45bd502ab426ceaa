#include "models/plans/manifest.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/json/document.hpp"
#include "models/config/editable_json.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

// Version 2 has views, and is written only where one is needed.
constexpr std::uint64_t newest_version = 2;

Shape view_in(const JsonDocument& json, Json object) {
  const auto view = JsonDocument::find(object, "view");
  return view ? json.shape(*view, "view") : Shape();
}

std::size_t file_in(const JsonDocument& json, Json object, std::size_t file_count) {
  const std::uint64_t file = json.count(json.field(object, "file"), "file");
  if (file >= file_count) json.reject("file", "a position in the list of files");
  return file;
}

Tensor viewed(const Tensor& tensor, const Shape& view) {
  return view.empty() ? tensor : reinterpret(tensor, {tensor.dtype(), view});
}

Manifest::Entry read_entry(const JsonDocument& json, std::string_view name, Json value,
                           std::size_t file_count) {
  const auto shape_at = [&](Json object, const char* key) {
    return json.shape(json.field(object, key), key);
  };
  const auto dtype = parse_dtype(json.text(json.field(value, "dtype"), "dtype"));
  if (!dtype) json.reject("dtype", "one of safetensors'");
  Manifest::Entry entry{
      std::string(name), {*dtype, shape_at(value, "shape")}, {}, view_in(json, value)};
  for (const Json piece : json.array(json.field(value, "pieces"), "pieces")) {
    entry.pieces.push_back({file_in(json, piece, file_count),
                            std::string(json.text(json.field(piece, "name"), "name")),
                            {shape_at(piece, "from"), shape_at(piece, "size")},
                            shape_at(piece, "to"),
                            view_in(json, piece)});
  }
  return entry;
}

EditableJson entry_json(const Manifest::Entry& entry) {
  EditableJson pieces = EditableJson::array();
  for (const auto& piece : entry.pieces) {
    pieces.push_back({{"file", piece.file},
                      {"name", piece.name},
                      {"from", piece.box.start},
                      {"size", piece.box.size},
                      {"to", piece.start}});
    if (!piece.view.empty()) append_member(pieces.back(), "view", piece.view);
  }
  EditableJson json = {{"dtype", dtype_name(entry.type.dtype)}, {"shape", entry.type.shape}};
  if (!entry.view.empty()) append_member(json, "view", entry.view);
  append_member(json, "pieces", std::move(pieces));
  return json;
}

/// With room for `members`, since growing would copy those that it has.
EditableJson object_with_room(std::size_t members) {
  EditableJson object = EditableJson::object();
  object.get_ref<EditableJson::object_t&>().reserve(members);
  return object;
}

}  // namespace

Manifest read_manifest(const Source& source) {
  const JsonDocument json(read_text(source), "the list of pieces", ErrorCode::corrupt);
  const Json root = json.root();
  if (const std::uint64_t found = json.count(json.field(root, "version"), "version");
      found < 1 || found > newest_version) {
    fail(ErrorCode::unsupported,
         "it has format version {}, and this tensorkeep reads up to version {}. Upgrade tensorkeep",
         found, newest_version);
  }
  Manifest manifest{std::string(json.text(json.field(root, "id"), "id"))};
  for (const Json file : json.array(json.field(root, "files"), "files"))
    manifest.files.emplace_back(json.text(file, "files"));
  if (manifest.files.empty()) json.reject("files", "one or more");
  if (const auto metadata = JsonDocument::find(root, "metadata")) {
    manifest.metadata.emplace();
    for (const auto pair : json.object(*metadata, "metadata"))
      manifest.metadata->emplace(pair.key, json.text(pair.value, pair.key));
  }
  for (const auto field : json.object(json.field(root, "tensors"), "tensors")) {
    manifest.tensors.push_back(with_tensor(field.key, [&] {
      return read_entry(json, field.key, field.value, manifest.files.size());
    }));
  }
  if (const auto values = JsonDocument::find(root, "values")) {
    for (const auto field : json.object(*values, "values")) {
      manifest.values.push_back({std::string(field.key),
                                 file_in(json, field.value, manifest.files.size()),
                                 std::string(json.text(json.field(field.value, "name"), "name"))});
    }
  }
  if (const auto paths = JsonDocument::find(root, "paths"))
    manifest.paths = simdjson::minify(json.object(*paths, "paths"));
  return manifest;
}

std::string manifest_json(const Manifest& manifest) {
  const bool has_views =
      std::ranges::any_of(manifest.tensors, [](const auto& entry) { return !entry.view.empty(); });
  EditableJson metadata;
  if (manifest.metadata) {
    metadata = object_with_room(manifest.metadata->size());
    for (const auto& [key, value] : *manifest.metadata) append_member(metadata, key, value);
  }
  EditableJson tensors = object_with_room(manifest.tensors.size());
  for (const auto& entry : manifest.tensors) append_member(tensors, entry.name, entry_json(entry));
  EditableJson values = object_with_room(manifest.values.size());
  for (const auto& value : manifest.values)
    append_member(values, value.name, {{"file", value.file}, {"name", value.stored_name}});

  constexpr std::size_t most_fields = 7;
  EditableJson root = object_with_room(most_fields);
  append_member(root, "version", has_views ? 2 : 1);
  append_member(root, "id", manifest.id);
  append_member(root, "files", manifest.files);
  append_member(root, "metadata", std::move(metadata));
  append_member(root, "tensors", std::move(tensors));
  if (!values.empty()) append_member(root, "values", std::move(values));
  if (manifest.paths) append_member(root, "paths", parse_editable(*manifest.paths, "the paths"));
  return json_text(root) + "\n";
}

Checkpoint join_pieces(const Manifest& manifest, const std::vector<Checkpoint>& files) {
  for (std::size_t index = 0; index < files.size(); ++index) {
    Metadata metadata = files[index].metadata.value_or(Metadata());
    if (metadata[set_id_key] == manifest.id) continue;
    fail(ErrorCode::corrupt, "{} is from another save. Copy the whole folder again",
         quote(manifest.files[index]));
  }
  Checkpoint whole{.metadata = manifest.metadata};
  for (const Manifest::Entry& entry : manifest.tensors) {
    with_tensor(entry.name, [&] {
      std::vector<Piece> pieces;
      pieces.reserve(entry.pieces.size());
      for (const auto& piece : entry.pieces)
        pieces.push_back(
            {piece.start,
             crop(viewed(files[piece.file].tensors.at(piece.name), piece.view), piece.box)});
      const Shape& shape = entry.view.empty() ? entry.type.shape : entry.view;
      whole.tensors.add(
          entry.name,
          reinterpret(assemble({entry.type.dtype, shape}, std::move(pieces)), entry.type));
    });
  }
  for (const Manifest::Value& value : manifest.values)
    whole.skipped.push_back({value.name, "a value that is not a tensor"});
  return whole;
}

Checkpoint join_placed_pieces(const std::vector<Checkpoint>& files) {
  std::map<std::string, std::vector<Piece>> pieces;
  for (const Checkpoint& file : files) {
    Metadata metadata = file.metadata.value_or(Metadata());
    const JsonDocument json(metadata["DCP_SHARDING_INFO"], "a shard's DCP_SHARDING_INFO",
                            ErrorCode::corrupt);
    std::map<std::string_view, Shape> starts;
    for (const auto field : json.object(json.root(), "DCP_SHARDING_INFO")) {
      starts[field.key] = json.shape(json.field(field.value, "saved_offsets"), "saved_offsets");
    }
    for (const auto& [name, tensor] : file.tensors) {
      if (!starts.contains(name) || starts[name].size() != tensor.shape().size())
        json.reject(name, "given its offsets");
      pieces[name].push_back({starts[name], tensor});
    }
  }
  Checkpoint whole{.metadata = Metadata{{"format", "pt"}}};
  for (auto& [name, parts] : pieces) {
    // The files do not record the whole shape.
    TensorType type = parts.front().tensor.type();
    for (const Piece& part : parts) {
      for (std::size_t d = 0; d < std::min(type.shape.size(), part.start.size()); ++d) {
        type.shape[d] = std::max(type.shape[d], checked_add(part.start[d], part.tensor.shape()[d]));
      }
    }
    whole.tensors.add(
        name, with_tensor(name, [&, &all = parts] { return assemble(type, std::move(all)); }));
  }
  return whole;
}

}  // namespace tensorkeep
