#pragma once

#include "formats/format.hpp"
#include "formats/torch/storage.hpp"

namespace tensorkeep::torch {

struct Saved {
  pickle::Graph graph;
  FindStorage find_storage;
  /// Where the checkpoint ends in its source.
  std::uint64_t end = 0;
};

/// Five pickles and then the storages: the default until torch 1.6.
Saved read_stream_layout(const SourcePtr& source, pickle::Imports& imports);
/// Until torch 0.1.10, and still that of some of torchvision's weights.
Saved read_tar_layout(const SourcePtr& source, pickle::Imports& imports);
/// What `torch.load` reads of a zip archive. Throws `unsupported` for one that holds a program.
Saved read_zip_layout(const SourcePtr& source, pickle::Imports& imports);
/// Whichever of the three `torch.load` would take the source for.
Saved read_any_layout(const SourcePtr& source, pickle::Imports& imports);

/// Any of torch's zip archives.
void import_zip_layout(const SourcePtr& source, Collector& out);

class Archive;
/// A .pt2 archive since torch 2.8, or of AOTInductor.
void import_export(Archive& archive, Collector& out);
void import_early_export(Archive& archive, Collector& out);
void import_package(Archive& archive, Collector& out);

}  // namespace tensorkeep::torch

namespace tensorkeep {

/// Whether a file that is no archive starts as torch's stream layout does.
bool is_torch_stream(std::string_view start);
/// Whether a zip archive is laid out as torch's are, judging by its first member and then all.
bool is_torch_zip(const SourcePtr& source);
/// Whether a file of torch's is TorchScript, a .pt2 archive or a package, and so holds no state.
bool is_torch_program(const SourcePtr& source);
inline bool is_mobile_flatbuffer(std::string_view start) {
  return start.size() >= 8 && start.substr(4, 4) == "PTMF";
}

}  // namespace tensorkeep
