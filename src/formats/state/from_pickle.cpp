#include "formats/state/from_pickle.hpp"

#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/zip.hpp"
#include "formats/pickle/plain_file.hpp"
#include "formats/state/from_pickle_structure.hpp"
#include "formats/state/saved_state.hpp"
#include "formats/torch/layouts.hpp"

namespace tensorkeep::state {
namespace {

/// In the order that `torch.load` tries them.
torch::Saved read_any_layout(const SourcePtr& source, Collector& out) {
  pickle::Imports& imports = out.imports();
  const std::string start = peek(*source, 0, tar_block_bytes);
  if (is_zip(start)) return torch::read_zip_layout(source, imports);
  if (is_tar(start)) return torch::read_tar_layout(source, imports);
  if (is_torch_stream(start)) return torch::read_stream_layout(source, imports);
  Cursor cursor(pickle::without_joblib_zfile(source, out));
  pickle::Graph graph = pickle::read_plain_file(cursor, out);
  return {std::move(graph), {}, cursor.source() == source ? cursor.position() : source->size()};
}

}  // namespace

PickledState import_pickle_as_state(const SourcePtr& source, Collector& out) {
  return with_file(source->name(), [&]() -> PickledState {
    const torch::Saved saved = read_any_layout(source, out);
    if (!saved.graph.side_effect.empty()) {
      fail(ErrorCode::unsupported,
           "its pickle {}, which cannot be kept as data. `tensorkeep.open` gives its tensors",
           saved.graph.side_effect);
    }
    unpickling::Structure structure = unpickling::translate(saved.graph, saved.find_storage, out);
    if (structure.text.size() > max_header_structure_bytes) {
      const TensorType type{DType::u8, {structure.text.size()}};
      const NamedTensor* stored = out.add("__structure__", [&] {
        return memory_tensor(type, Bytes::of(std::move(structure.text)));
      });
      structure.text = fmt::format(R"({{"text":{}}})", json_string(stored->name));
      structure.version = 2;
    }
    out.add_metadata(version_key, std::to_string(structure.version));
    out.add_metadata(structure_key, structure.text);
    return {saved.end, static_cast<bool>(saved.find_storage), std::move(structure.names)};
  });
}

}  // namespace tensorkeep::state
