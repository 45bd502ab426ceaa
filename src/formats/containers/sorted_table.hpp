#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "formats/containers/zip_member.hpp"

namespace tensorkeep {

/// Whether the source ends as a `SortedTable` does.
bool is_sorted_table(const Source& source);
/// The CRC-32C that a stored one stands for: LevelDB and TensorFlow scramble theirs.
std::uint32_t unmasked_crc(std::uint32_t stored);

/// LevelDB's file of sorted keys and their values. Safe to share among threads.
class SortedTable {
 public:
  struct Block {
    /// What the values lie in: the file, or memory if the block is compressed.
    std::shared_ptr<const Source> content;
    /// Checks the block's CRC. Null if that has been done.
    std::shared_ptr<const ZipMember> unchecked;
    std::map<std::string, Range> values;

    void verify() const;
  };

  /// Reads only the index of the blocks.
  explicit SortedTable(std::shared_ptr<const Source> source);

  std::size_t block_count() const { return ranges_.size(); }
  /// The only block that can have `key`. Throws `corrupt` if there is none.
  std::size_t block_for(const std::string& key) const;
  bool is_compressed(std::size_t index) const;
  /// Reads its keys, and its values only if they are compressed.
  std::shared_ptr<const Block> block(std::size_t index) const;

 private:
  Block read_block(Range range) const;

  std::shared_ptr<const Source> source_;
  std::vector<Range> ranges_;
  /// No key of a block is past its bound.
  std::vector<std::string> bounds_;
  mutable std::mutex mutex_;
  mutable std::size_t last_index_ = 0;
  mutable std::shared_ptr<const Block> last_;
};

}  // namespace tensorkeep
