#include "formats/torch/import_torch.hpp"
#include "formats/containers/tar.hpp"
#include "formats/containers/zip.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/torch/layouts.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& file) {
  return is_zip(file.start) ? is_torch_zip(file.source)
                            : is_torch_stream(file.start) || is_tar(file.start);
}

}  // namespace

void import_torch(const SourcePtr& source, Collector& out) {
  // In the order that `torch.load` tries them.
  const std::string start = peek(*source, 0, tar_block_bytes);
  if (is_zip(start)) return torch::import_zip_layout(source, out);
  const auto read = is_tar(start) ? torch::read_tar_layout : torch::read_stream_layout;
  const torch::Saved saved = read(source, out.imports());
  collect_tensors(saved.graph, "", saved.find_storage, out);
}

extern const Format torch_format{.name = "torch",
                                 .summary = "PyTorch checkpoints and TorchScript",
                                 .endings = ".pt .pth .bin .ckpt .jit",
                                 .probe = probe,
                                 .import = import_torch,
                                 .has_pickles = true};

}  // namespace tensorkeep
