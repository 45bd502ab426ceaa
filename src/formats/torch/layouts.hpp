#pragma once

#include "formats/importers.hpp"
#include "formats/torch/storage.hpp"

namespace tensorkeep::torch {

struct Saved {
  pickle::Graph graph;
  FindStorage find_storage;
};

/// Five pickles and then the storages: the default until torch 1.6.
Saved read_stream_layout(const SourcePtr& source, pickle::Imports& imports);
/// Until torch 0.1.10, and still that of some of torchvision's weights.
Saved read_tar_layout(const SourcePtr& source, pickle::Imports& imports);
void import_zip_layout(const SourcePtr& source, Collector& out);

}  // namespace tensorkeep::torch
