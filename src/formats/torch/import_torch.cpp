#include "formats/torch/import_torch.hpp"
#include "core/base/fail.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/zip.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/torch/layouts.hpp"

namespace tensorkeep {
namespace {

/// torch writes these first, and `torch.load` starts with "storages" wherever it lies.
bool is_torch_tar(const Probe& file) {
  const std::string_view first = file.start.c_str();
  if (first == "sys_info" || first == "storages" || first == "tensors") return true;
  return std::ranges::count(list_tar(file.source), "storages", &ArchiveMember::name) > 0;
}

bool probe(const Probe& file) {
  // A stream's magic number can show through these, none of which starts as a pickle can.
  for (const char* compressed : {"\x1F\x8B", "\x28\xB5\x2F\xFD", "\x04\x22\x4D\x18", "x"}) {
    if (file.start.starts_with(compressed) && !is_tar(file.start)) return false;
  }
  return is_zip(file.start)
             ? is_torch_zip(file.source)
             : is_torch_stream(file.start) || (is_tar(file.start) && is_torch_tar(file)) ||
                   is_mobile_flatbuffer(file.start);
}

}  // namespace

torch::Saved torch::read_any_layout(const SourcePtr& source, pickle::Imports& imports) {
  // In the order that `torch.load` tries them.
  const std::string start = peek(*source, 0, tar_block_bytes);
  if (is_zip(start)) return read_zip_layout(source, imports);
  if (is_tar(start)) return read_tar_layout(source, imports);
  if (is_mobile_flatbuffer(start)) {
    fail(ErrorCode::unsupported,
         "this is a model for PyTorch Mobile in its FlatBuffer form, which is not read. Load it "
         "with `torch.jit.load`, and save it with `torch.jit.save`");
  }
  return read_stream_layout(source, imports);
}

void import_torch(const SourcePtr& source, Collector& out) {
  if (is_zip(peek(*source, 0, 4))) return torch::import_zip_layout(source, out);
  const torch::Saved saved = torch::read_any_layout(source, out.imports());
  collect_tensors(saved.graph, "", saved.find_storage, out);
}

extern const Format torch_format{
    .name = "torch",
    .summary = "PyTorch checkpoints, TorchScript and exported programs",
    .endings = ".pt .pth .bin .ckpt .jit .pt2 .ptl",
    .probe = probe,
    .import = import_torch,
    .has_pickles = true};

}  // namespace tensorkeep
