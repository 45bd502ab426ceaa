#pragma once

#include <cstdint>
#include <memory>

#include "core/io/spill_file.hpp"
#include "formats/containers/inflate_stream.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// A member's content. The read that completes it checks its CRC, unless that is recorded as 0,
/// which is how torch says that it computed none.
class ZipMember : public Source {
 public:
  /// Reads whatever has not been read, so that the CRC is checked.
  virtual void verify() const = 0;
  /// The same bytes with no check; null if they are compressed.
  virtual std::shared_ptr<const Source> unchecked() const { return nullptr; }

 protected:
  [[noreturn]] void fail_crc() const;
};

std::shared_ptr<const ZipMember> stored_member(std::shared_ptr<const Source> data,
                                               std::uint32_t crc);
/// The same for bytes outside any zip that have a CRC-32C. Here 0 is a CRC like any other.
std::shared_ptr<const ZipMember> crc32c_member(std::shared_ptr<const Source> data,
                                               std::uint32_t crc);
/// Inflates as it is read. If it is read out of order again and again, it moves into `spill`.
std::shared_ptr<const ZipMember> deflated_member(std::shared_ptr<const Source> data,
                                                 std::uint64_t size, std::uint32_t crc,
                                                 std::shared_ptr<SpillFile> spill);
/// Inflates all of it into `spill`, once, when more than its start is read.
std::shared_ptr<const ZipMember> inflated_member(StreamCodec codec,
                                                 std::shared_ptr<const Source> data,
                                                 std::uint64_t size, std::uint32_t crc,
                                                 std::shared_ptr<SpillFile> spill);

}  // namespace tensorkeep
