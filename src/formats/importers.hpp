#pragma once

#include <memory>
#include <string_view>

#include "formats/collector.hpp"
#include "io/folder.hpp"

// Each importer describes the tensors of one format, and reads none of their values.
namespace tensorkeep {

/// Whether a file that is no archive starts as torch's stream layout does.
bool is_torch_stream(std::string_view start);
/// Whether a zip archive is laid out as torch's are, judging by its first member and then all.
bool is_torch_zip(const SourcePtr& source);

/// The zip, stream and tar layouts, and TorchScript.
void import_torch(const SourcePtr& source, Collector& out);
void import_pickle(const SourcePtr& source, Collector& out);
void import_npy(const SourcePtr& source, Collector& out);
void import_npz(const SourcePtr& source, Collector& out);

/// With the other files of a split model.
void import_gguf(const SourcePtr& source, Collector& out);
/// GGML, GGMF and GGJT.
bool is_ggml(std::string_view start);
void import_ggml(const SourcePtr& source, Collector& out);

/// A PyTorch distributed checkpoint, from its `.metadata`.
void import_distributed(const SourcePtr& index, Collector& out);

}  // namespace tensorkeep
