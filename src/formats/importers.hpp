#pragma once

#include <memory>
#include <string_view>

#include "formats/collector.hpp"
#include "io/folder.hpp"

// Each importer describes the tensors of one format, and reads none of their values.
namespace tensorkeep {

using SourcePtr = std::shared_ptr<const Source>;

/// Whether a file that is no archive starts as torch's stream layout does.
bool is_torch_stream(std::string_view start);
/// Whether a zip archive is laid out as torch's are, judging by its first member and then all.
bool is_torch_zip(const SourcePtr& source);

/// The zip, stream and tar layouts, and TorchScript.
void import_torch(const SourcePtr& source, Collector& out);
void import_pickle(const SourcePtr& source, Collector& out);
void import_npy(const SourcePtr& source, Collector& out);
void import_npz(const SourcePtr& source, Collector& out);

/// A PyTorch distributed checkpoint, from its `.metadata`. Returns the files that it opened.
std::vector<SourcePtr> import_distributed(const SourcePtr& index, const Folder& folder,
                                          Collector& out);

}  // namespace tensorkeep
