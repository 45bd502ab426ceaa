#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/source.hpp"

// Files that are compressed as a whole.
namespace tensorkeep {

/// Such as "gzip" or "xz", also for kinds that cannot be read; empty if the file is not compressed.
/// zlib has only a two-byte mark, so this tries the start of the stream.
std::string_view compression_of(const std::shared_ptr<const Source>& source);

/// Inflates all of it, once: into memory if it is small, and otherwise into `TMPDIR`. The result
/// has the same name. Throws `limit_exceeded` past `max_bytes`, `unsupported` for a kind that
/// cannot be read, and `corrupt` for damage or for bytes other than zeros after the last frame.
std::shared_ptr<const Source> inflate_whole(const std::shared_ptr<const Source>& source,
                                            std::uint64_t max_bytes);

/// The first MiB of what it holds, or all if that is less. Empty for a kind that cannot be read.
std::string inflated_start(const std::shared_ptr<const Source>& source);

/// `content`, which was inflated from `file`, named as "a.pt.gz/a.pt": formats go by the last part
/// of a name, and messages need the file's own.
std::shared_ptr<const Source> named_as_inflated(const std::shared_ptr<const Source>& content,
                                                const Source& file);

/// What a compressed file would be called once it is inflated: "a.tar" for "a.tar.gz" or "a.tgz".
/// A name with no such ending stays as it is.
std::string inflated_name(std::string_view name);

}  // namespace tensorkeep
