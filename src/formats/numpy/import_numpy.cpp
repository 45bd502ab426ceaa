#include <algorithm>
#include <array>
#include <map>

#include "core/base/fail.hpp"
#include "formats/containers/npy.hpp"
#include "formats/containers/zip.hpp"
#include "formats/format.hpp"
#include "formats/numpy/arrays.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/views.hpp"

namespace tensorkeep {
namespace {

void import_array(const SourcePtr& source, const std::shared_ptr<const ZipMember>& member,
                  const std::string& name, Collector& out) {
  const NpyHeader header = read_npy_header(source);
  if (header.descr == "|O" || header.descr == "|O8" || header.descr == "|O4") {
    Cursor cursor(source, header.data_offset);
    const pickle::Graph graph = pickle::read(cursor, out.imports());
    if (member) member->verify();
    collect_tensors(graph, name, {}, out);
  } else if (numpy::holds_numbers(header.descr)) {
    out.add(name, [&] {
      return with_crc_check(numpy::dense_array(numpy::element_of(header.descr), header.shape,
                                               header.fortran_order, source, header.data_offset),
                            member, header.data_offset);
    });
  } else {
    out.skip(name,
             header.descr.empty() ? "an array of records" : "an array of text, dates or raw bytes");
  }
}

void import_npy(const SourcePtr& source, Collector& out) { import_array(source, nullptr, "", out); }

void import_npz(const SourcePtr& source, Collector& out) {
  constexpr std::string_view suffix = ".npy";
  const Zip zip(source);
  // Where a name repeats, NumPy takes the last.
  std::map<std::string_view, const ZipEntry*> last;
  for (const ZipEntry& entry : zip.entries()) last[entry.name] = &entry;

  bool has_arrays = zip.entries().empty();
  for (const ZipEntry& entry : zip.entries()) {
    if (entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/")) continue;
    if (last[entry.name] != &entry) {
      out.skip(entry.name, "a later member has the same name");
    } else if (entry.name.ends_with(suffix)) {
      has_arrays = true;
      const std::string name = entry.name.substr(0, entry.name.size() - suffix.size());
      with_tensor(name, [&] {
        const auto member = zip.open(entry);
        with_file(member->name(), [&] { import_array(member, member, name, out); });
      });
    } else {
      out.skip(entry.name, "a member that is not an array");
    }
  }
  if (!has_arrays) {
    fail(ErrorCode::unsupported,
         "this zip archive is neither a PyTorch checkpoint nor a NumPy .npz. If it holds one, "
         "unpack it");
  }
}

/// A zip in which arrays lie beside a model of another format is a plain archive.
bool probe_npz(const Probe& file) {
  if (!is_zip(file.start)) return false;
  if (file.name.ends_with(".npz")) return true;
  const Zip zip(file.source);
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(zip.entries(),
                               [&](const ZipEntry& entry) { return entry.name.ends_with(ending); });
  };
  constexpr auto of_models = std::to_array<std::string_view>(
      {".safetensors", ".pt", ".pth", ".ckpt", "_model.bin", ".index.json", ".gguf", ".onnx", ".h5",
       ".keras", ".pb", ".tflite", ".npz", ".msgpack"});
  return zip.entries().empty() || (has(".npy") && std::ranges::none_of(of_models, has));
}

}  // namespace

extern const Format npy_format{.name = "npy",
                               .summary = "NumPy arrays",
                               .endings = ".npy",
                               .probe = [](const Probe& file) { return is_npy(file.start); },
                               .import = import_npy,
                               .has_pickles = true};
extern const Format npz_format{.name = "npz",
                               .summary = "NumPy archives",
                               .endings = ".npz",
                               .probe = probe_npz,
                               .import = import_npz,
                               .has_pickles = true};

}  // namespace tensorkeep
