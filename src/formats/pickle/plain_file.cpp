#include "formats/pickle/plain_file.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "formats/containers/compressed.hpp"
#include "formats/containers/npy.hpp"
#include "formats/containers/pickle/editing.hpp"
#include "formats/containers/pickle/joblib_wrappers.hpp"
#include "formats/containers/pickle/machine.hpp"
#include "formats/containers/window.hpp"
#include "formats/numpy/arrays.hpp"
#include "formats/paddle/pickled_state.hpp"
#include "formats/pickle/structure.hpp"
#include "formats/pickle/values.hpp"

namespace tensorkeep::pickle {
namespace {

/// "ZF", and a length as hexadecimal text that is padded with spaces.
constexpr std::uint64_t zfile_header_bytes = 21;

/// Until release 0.10, joblib kept each array in a file beside the pickle.
void take_npy_beside(Graph& graph, Id wrapper, const std::string& name, Collector& out) {
  const SourcePtr file = out.open_beside(name);
  with_file(file->name(), [&] {
    const NpyHeader header = read_npy_header(file);
    if (numpy::holds_numbers(header.descr)) {
      const Range values{header.data_offset, file->size() - header.data_offset};
      const Id data = add_bytes(graph, window(file, values, file->name()));
      const Id dtype = add_dtype(graph, header.descr);
      const Id shape = add_shape(graph, header.shape);
      replace(graph, wrapper, add_array(graph, data, dtype, shape, header.fortran_order));
    } else if (header.descr.starts_with("|O")) {
      Cursor cursor(file, header.data_offset);
      const Graph inner = read(cursor, out.imports());
      if (find_tensor_holders(inner)[inner.root])
        out.refuse(name,
                   "this file holds an array of objects with arrays inside. Open it by itself");
    }
  });
}

void take_zfile_beside(Graph& graph, Id wrapper, const std::string& name, Collector& out) {
  // A version, a shape, a dtype and an order.
  const Value state = entry_of(Value(graph, wrapper).state(), "state");
  const Id data = add_bytes(graph, without_joblib_zfile(out.open_beside(name), out));
  const bool fortran_order = state[3].integer().value_or(0) != 0;
  replace(graph, wrapper, add_array(graph, data, state[2].id(), state[1].id(), fortran_order));
}

void take_files_beside(Graph& graph, Collector& out) {
  const auto is_wrapper = [](const auto& entry) { return entry.first.ends_with("NDArrayWrapper"); };
  if (std::ranges::none_of(out.imports(), is_wrapper)) return;
  std::set<std::string> taken;
  for (Id id = 0, count = static_cast<Id>(graph.nodes.size()); id < count; ++id) {
    const std::string type = class_of({graph, id});
    const bool is_compressed = is_joblib_class(type, "ZNDArrayWrapper");
    if (!is_compressed && !is_joblib_class(type, "NDArrayWrapper")) continue;
    const std::string name(entry_of(Value(graph, id).state(), "filename").text());
    // Each reading may inflate a file, and joblib names none twice.
    if (name.empty() || !taken.insert(name).second) fail_field("file for an array");
    (is_compressed ? take_zfile_beside : take_npy_beside)(graph, id, name, out);
  }
}

}  // namespace

bool is_joblib_zfile(std::string_view start) {
  return start.size() > zfile_header_bytes && start.starts_with("ZF0x") &&
         start[zfile_header_bytes - 1] == ' ';
}

SourcePtr without_joblib_zfile(const SourcePtr& source, const Collector& out) {
  const std::string start = peek(*source, 0, zfile_header_bytes + 1);
  if (!is_joblib_zfile(start)) return source;
  // Python 2 wrote one more space.
  const std::uint64_t offset = zfile_header_bytes + (start.back() == ' ' ? 1 : 0);
  const SourcePtr stream = window(source, {offset, source->size() - offset}, source->name());
  return with_file(source->name(), [&] {
    if (compression_of(stream) != "zlib")
      fail_damaged("joblib's header has no zlib stream after it");
    return inflate_whole(stream,
                         out.options().max_bytes.value_or(expansion_allowance(source->size())));
  });
}

Graph read_plain_file(Cursor& cursor, Collector& out) {
  Graph graph = read_as_joblib(cursor, out.imports());
  take_files_beside(graph, out);
  paddle::restate_tensors(graph);
  return graph;
}

}  // namespace tensorkeep::pickle
