#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/window.hpp"
#include "formats/containers/zip.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/torch/layouts.hpp"
#include "formats/torch/zip_archive.hpp"

namespace tensorkeep {
namespace {

using pickle::Value;

struct ZipLayout {
  std::string_view mark;
  void (*import)(torch::Archive& archive, Collector& out);
  /// Such as "the exported program".
  std::string_view what;
};

/// Stands for a storage whose place is not known, and is never read.
class Unlocated final : public Source {
 public:
  std::string name() const override { return {}; }
  std::uint64_t size() const override { return std::uint64_t{1} << 60; }
  void read(std::span<const ReadRequest> /*requests*/) const override {
    fail(ErrorCode::corrupt, "the archive has no directory");
  }
};

/// The main pickle comes first, so it can still say whose storage the archive ends in.
Error naming_its_tensor(ZipCut cut, const SourcePtr& source, Collector& out) {
  try {
    const LocalHeader first = read_local_header(source, 0);
    const auto folder = torch::folder_of_mark(first.name, torch::checkpoint_mark);
    if (!folder) return cut.error;
    Cursor cursor(source, first.data_offset);
    const auto find = [&](Value id) {
      if (*folder + "data/" + torch::key_from(id[2]) == cut.member) throw Error(cut.error);
      return torch::Storage{torch::storage_type(id[1]), std::make_shared<Unlocated>()};
    };
    collect_tensors(pickle::read(cursor, out.imports()), "", find, out);
  } catch (const Error& error) {
    if (error.cause() == cut.error.cause()) return error;
  }
  return cut.error;
}

void import_checkpoint(torch::Archive& archive, Collector& out) {
  // TorchScript keeps the weights of frozen and traced modules among its constants.
  for (const std::string part : {"data", "constants"}) {
    if (!archive.has(part + ".pkl")) continue;
    const pickle::Graph graph = archive.read_pickle(part + ".pkl", out.imports());
    if (part == "constants" && Value(graph, graph.root).size() == 0) continue;
    with_file(graph.source->name(), [&] {
      collect_tensors(graph, part == "data" ? "" : part, archive.storages_in(part + "/"), out);
    });
  }
  std::vector<std::string> passed_over;
  for (const std::string name : {"bytecode.pkl", "traced_inputs.pkl"}) {
    if (!archive.has(name)) continue;
    archive.read_pickle(name, out.imports());
    passed_over.push_back(name);
  }
  const auto describe = [](std::string& name) -> std::string_view {
    // The walk has listed the tensors of the storages that it did not open.
    if (name.starts_with("data/") || name.starts_with("constants/")) return {};
    if (name.starts_with("bytecode/") || name.starts_with("traced_inputs/")) return {};
    if (name == "bytecode.pkl") return "the program for PyTorch Mobile";
    if (name == "traced_inputs.pkl") return "sample inputs";
    if (!name.starts_with("code/")) return "another member of the archive";
    name = "code/";
    return "TorchScript's code";
  };
  archive.skip_rest(describe, out, passed_over);
}

constexpr auto zip_layouts = std::to_array<ZipLayout>({
    {torch::checkpoint_mark, import_checkpoint, {}},
    {torch::export_mark, torch::import_export, "a .pt2 archive"},
    {torch::early_export_mark, torch::import_early_export, "a .pt2 archive"},
    {torch::package_mark, torch::import_package, "an archive of torch.package"},
});

/// Empty for what `torch.save` writes.
std::string_view kind_of_program(const Zip& zip) {
  if (torch::has_mark(zip, torch::checkpoint_mark))
    return torch::has_mark(zip, "constants.pkl") ? "a TorchScript archive" : "";
  for (const ZipLayout& layout : zip_layouts) {
    if (torch::has_mark(zip, layout.mark)) return layout.what;
  }
  return {};
}

/// Someone's archive of models, where one file happens to be called data.pkl. torch always writes
/// a version, and cannot load an archive without one.
bool only_packs_models(const Zip& zip) {
  if (torch::has_mark(zip, "version") || torch::has_mark(zip, ".data/version") ||
      torch::has_mark(zip, torch::export_mark) || torch::has_mark(zip, torch::early_export_mark) ||
      torch::has_mark(zip, torch::package_mark))
    return false;
  return std::ranges::any_of(zip.entries(), [](const ZipEntry& entry) {
    constexpr auto endings = std::to_array<std::string_view>(
        {".pt", ".pth", ".bin", ".ckpt", ".pt2", ".safetensors", ".gguf", ".onnx", ".h5", ".keras",
         ".tflite", ".pb", ".npy", ".npz", ".joblib", ".pdparams", ".msgpack"});
    return std::ranges::any_of(endings, [&](auto each) { return entry.name.ends_with(each); });
  });
}

}  // namespace

bool is_torch_zip(const SourcePtr& source) {
  const std::string start = peek(*source, 0, kib);
  if (start.size() > 30 && start[27] == 0) {
    const std::size_t length = static_cast<unsigned char>(start[26]);
    // torch aligns each member with an extra field of its own.
    const bool is_aligned = start.size() > 32 + length && start.substr(30 + length, 2) == "FB";
    if (torch::folder_of_mark(start.substr(30, length), torch::checkpoint_mark) &&
        (is_aligned || find_cut(source)))
      return true;
  }
  const Zip zip(source);
  if (only_packs_models(zip)) return false;
  return std::ranges::any_of(
      zip_layouts, [&](const ZipLayout& layout) { return torch::has_mark(zip, layout.mark); });
}

bool is_torch_program(const SourcePtr& source) {
  const std::string start = peek(*source, 0, 8);
  return is_zip(start) ? !kind_of_program(Zip(source)).empty() : is_mobile_flatbuffer(start);
}

torch::Saved torch::read_zip_layout(const SourcePtr& source, pickle::Imports& imports) {
  auto zip = std::make_shared<const Zip>(source);
  if (const std::string_view kind = kind_of_program(*zip); !kind.empty()) {
    fail(ErrorCode::unsupported,
         "this is {}, which holds a program and not a state. `tensorkeep.open` and `tensorkeep "
         "convert` give its tensors{}",
         kind,
         has_mark(*zip, checkpoint_mark) ? ". `torch.jit.load` loads it, and runs its code" : "");
  }
  const auto archive = std::make_shared<Archive>(std::move(zip), checkpoint_mark);
  return {archive->read_pickle(checkpoint_mark, imports),
          [archive, find = archive->storages_in("data/")](Value id) { return find(id); },
          source->size()};
}

void torch::import_zip_layout(const SourcePtr& source, Collector& out) {
  if (auto cut = find_cut(source)) throw naming_its_tensor(std::move(*cut), source, out);
  const auto zip = std::make_shared<const Zip>(source);
  // Each of torch's loaders looks only for its own members, so an archive can be for several.
  bool is_known = false;
  for (const ZipLayout& layout : zip_layouts) {
    if (!has_mark(*zip, layout.mark)) continue;
    is_known = true;
    Archive archive(zip, layout.mark);
    layout.import(archive, out);
  }
  if (!is_known)
    fail(ErrorCode::unsupported, "a PyTorch checkpoint has one data.pkl, and this archive has 0");
}

}  // namespace tensorkeep
