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

torch::Saved read_first_pickle(const SourcePtr& source, Collector& out) {
  const std::string start = peek(*source, 0, tar_block_bytes);
  if (is_zip(start) || is_tar(start) || is_torch_stream(start) || is_mobile_flatbuffer(start))
    return torch::read_any_layout(source, out.imports());
  Cursor cursor(pickle::without_joblib_zfile(source, out));
  pickle::Graph graph = pickle::read_plain_file(cursor, out);
  return {std::move(graph), {}, cursor.source() == source ? cursor.position() : source->size()};
}

}  // namespace

PickledState import_pickle_as_state(const SourcePtr& source, Collector& out) {
  return with_file(source->name(), [&]() -> PickledState {
    const torch::Saved saved = read_first_pickle(source, out);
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
