#include "containers/tar.hpp"
#include "containers/zip.hpp"
#include "formats/pickle/walk.hpp"
#include "formats/torch/layouts.hpp"

namespace tensorkeep {

void import_torch(const SourcePtr& source, Collector& out) {
  // In the order that `torch.load` tries them.
  const std::string start = peek(*source, 0, tar_block_bytes);
  if (is_zip(start)) return torch::import_zip_layout(source, out);
  const auto read = is_tar(start) ? torch::read_tar_layout : torch::read_stream_layout;
  const torch::Saved saved = read(source, out.imports());
  collect_tensors(saved.graph, "", saved.find_storage, out);
}

}  // namespace tensorkeep
