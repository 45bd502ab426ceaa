#include <map>
#include <utility>

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/pickle/imports.hpp"
#include "formats/containers/pickle/machine.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip.hpp"
#include "formats/pickle/values.hpp"
#include "formats/torch/import_torch.hpp"
#include "tensorkeep/transform.hpp"

// What torch's FileSystemWriter saves: a pickled index, and files of `torch.save` archives end to
// end.
namespace tensorkeep {
namespace {

using pickle::Value;

/// None if the object has no such attribute.
Value attribute(Value object, std::string_view name) {
  const Value state = object.state();
  for (std::size_t index = 0; index < std::min<std::size_t>(state.pair_count(), 64); ++index) {
    if (state.key(index).text() == name) return state.value(index);
  }
  return object[object.size()];
}

/// Where a module of torch.ao keeps its weights. They are no tensor, so they are saved as bytes.
bool holds_packed_weights(std::string_view name) {
  const std::string_view leaf = split_module(name).second;
  return leaf == "_packed_params" || leaf.starts_with("_packed_weight_") ||
         (leaf == "param" && name.find("_all_weight_values.") != std::string_view::npos);
}

class DistributedReader {
 public:
  DistributedReader(Value root, Collector& out) : out_(out) {
    const Value places = attribute(root, "storage_data");
    for (std::size_t index = 0; index < places.pair_count(); ++index) {
      const Value offset = attribute(places.key(index), "offset");
      if (offset.kind() == pickle::Kind::none) continue;
      places_.emplace(Key{attribute(places.key(index), "fqn").text(), sizes_from(offset, "offset")},
                      places.value(index));
    }
  }

  Tensor tensor(std::string_view name, Value description) {
    const Value properties = attribute(description, "properties");
    const Value dtype =
        properties.state().is_sequence() ? properties.state()[0] : attribute(properties, "dtype");
    const std::string dtype_name = dtype.global_name();
    // Each piece of a quantized tensor has its own scales, and is decoded or refused as it is read.
    const bool is_quantized = dtype_name.starts_with("torch.q");
    TensorType type{
        is_quantized ? DType::f32 : dtype_called(dtype_name.substr(dtype_name.find('.') + 1)),
        sizes_from(attribute(description, "size"), "shape")};
    const Value chunks = attribute(description, "chunks");
    std::vector<Piece> pieces;
    for (std::size_t index = 0; index < chunks.size(); ++index) {
      if (element_count(sizes_from(attribute(chunks[index], "sizes"), "shape")) == 0) continue;
      Shape start = sizes_from(attribute(chunks[index], "offsets"), "offset");
      const auto place = places_.find({name, start});
      if (place == places_.end()) pickle::fail_field("place for a piece");
      pieces.push_back({std::move(start), stored_at(place->second)});
    }
    return assemble(std::move(type), std::move(pieces));
  }

 private:
  using Key = std::pair<std::string_view, Shape>;

  Tensor stored_at(Value place) {
    if (attribute(place, "transform_descriptors").size() > 0) {
      fail(ErrorCode::unsupported,
           "it was saved through an extension, such as compression. Save it without");
    }
    const SourcePtr file = out_.open_beside(std::string(attribute(place, "relative_path").text()));
    const Range range{size_from(attribute(place, "offset"), "offset"),
                      size_from(attribute(place, "length"), "length")};
    if (range.offset < file->size() && !is_zip(peek(*file, range.offset, 4))) {
      fail(ErrorCode::unsupported,
           "it is damaged, or was saved with another `serialization_format` than the default. Save "
           "it again");
    }
    OpenOptions options = out_.options();
    if (!options.max_bytes) options.max_bytes = expansion_allowance(file->size());
    Collector found(nullptr, nullptr, options);
    with_file(file->name(), [&] { import_torch(window(file, range, file->name()), found); });
    pickle::merge(out_.imports(), found.imports());
    const Checkpoint& inner = found.checkpoint();
    if (!inner.skipped.empty() && inner.skipped.front().is_tensor)
      fail(ErrorCode::unsupported, "{}", inner.skipped.front().reason);
    if (inner.tensors.size() != 1) pickle::fail_field("data for a piece");
    return inner.tensors[0].tensor;
  }

  Collector& out_;
  std::map<Key, Value> places_;
};

}  // namespace

void import_distributed(const SourcePtr& index, Collector& out) {
  const pickle::Graph graph = pickle::read_index(index, out.imports());
  const Value root(graph, graph.root);
  const Value entries = attribute(root, "state_dict_metadata");
  if (entries.kind() != pickle::Kind::dict)
    fail(ErrorCode::corrupt, "it is not the index of a PyTorch distributed checkpoint");
  DistributedReader reader(root, out);
  for (std::size_t at = 0; at < entries.pair_count(); ++at) {
    const std::string_view name = entries.key(at).text();
    if (!maker_of(entries.value(at)).ends_with("BytesStorageMetadata")) {
      out.add(std::string(name), [&] { return reader.tensor(name, entries.value(at)); });
    } else if (holds_packed_weights(name)) {
      out.refuse(std::string(name),
                 "a quantized module's packed weights are not read from a distributed checkpoint. "
                 "Make one file of it with torch's `dcp_to_torch_save`");
    } else {
      out.skip(std::string(name), "a value that is not a tensor");
    }
  }
}

}  // namespace tensorkeep
