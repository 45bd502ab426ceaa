#pragma once

#include "formats/collector.hpp"
#include "tensorkeep/location.hpp"
#include "tensorkeep/model.hpp"

// Models in an archive or a compressed file. docs/archives.md has the rules.
namespace tensorkeep {

/// What a report calls the other files of a folder that stands for an archive in it.
inline constexpr const char* files_beside_archive = "(files beside the archive)";

/// Whether it is an archive or is compressed, and is not a format's own zip or tar. `format` is the
/// one that the options name, which is then for what is inside.
bool is_wrapped(const SourcePtr& file, std::string_view format);

/// For a file that `is_wrapped`: whether it is compressed as a whole.
bool is_compressed(const SourcePtr& file);

/// Opens what `file` holds. A compressed file stands where its inflated self would, so it may need
/// files of `beside`, which may be null. A model from an archive has `Input::is_in_archive`, and is
/// complete but for `dequantize` and the adapters. `path` is empty for a bare source.
Model open_wrapped(const SourcePtr& file, const Location& path, const FolderPtr& beside,
                   const OpenOptions& options);

}  // namespace tensorkeep
