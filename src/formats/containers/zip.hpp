#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/containers/zip_member.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {

struct ZipEntry {
  std::string name;
  std::uint64_t header_offset = 0;
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
  std::uint16_t method = 0;
  bool is_encrypted = false;
  bool is_link = false;
};

/// The directory of a zip or zip64 archive.
class Zip {
 public:
  explicit Zip(std::shared_ptr<const Source> source);

  const std::shared_ptr<const Source>& source() const { return source_; }
  /// In the directory's order. Names may repeat.
  const std::vector<ZipEntry>& entries() const { return entries_; }
  std::shared_ptr<const ZipMember> open(const ZipEntry& entry) const;
  /// For a member that is a file of its own, which is not read from front to back.
  std::shared_ptr<const ZipMember> open_for_any_order(const ZipEntry& entry) const;

 private:
  std::shared_ptr<const ZipMember> open(const ZipEntry& entry, bool is_read_in_order) const;

  std::shared_ptr<const Source> source_;
  std::vector<ZipEntry> entries_;
  std::shared_ptr<SpillFile> spill_ = std::make_shared<SpillFile>();
};

bool is_zip(std::string_view start);

/// What stands before a member's data.
struct LocalHeader {
  std::string name;
  std::uint64_t data_offset = 0;
};
LocalHeader read_local_header(const std::shared_ptr<const Source>& source, std::uint64_t offset);

/// Where an archive with no directory ends.
struct ZipCut {
  /// The last member that starts; empty if none is found near the end.
  std::string member;
  Error error;
};
/// Empty if the archive has its directory.
std::optional<ZipCut> find_cut(const std::shared_ptr<const Source>& source);

}  // namespace tensorkeep
