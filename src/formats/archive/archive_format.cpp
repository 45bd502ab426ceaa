#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/archive.hpp"
#include "formats/containers/compressed.hpp"
#include "formats/containers/tar.hpp"
#include "formats/format.hpp"

namespace tensorkeep {
namespace {

bool probe(const Probe& file) {
  return !archive_kind_of(file.start).empty() || !compression_of(file.source).empty();
}

/// What is in an archive may be of any format, so app/open_archive.cpp opens it. This is reached
/// only where that does not.
void refuse(const SourcePtr& source, Collector& /*out*/) {
  if (!probe({source, peek(*source, 0, tar_block_bytes), {}})) {
    fail(ErrorCode::unsupported,
         "the file is neither a zip or tar archive nor compressed, and no format of weights knows "
         "it. Check that the download is whole");
  }
  fail(ErrorCode::unsupported,
       "this file is packed or compressed, and such a file is not opened inside another, or as a "
       "shard. Unpack it first");
}

}  // namespace

extern const Format archive_format{
    .name = "archive",
    .summary = "any of these in a tar or zip, or behind gzip, zlib, zstd or LZ4",
    .endings = ".nemo .tar .tgz .zip .gz .zst .lz4",
    .probe = probe,
    .import = refuse};

}  // namespace tensorkeep
