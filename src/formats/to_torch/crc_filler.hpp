#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "core/digests/piecewise_crc.hpp"
#include "tensorkeep/output.hpp"

namespace tensorkeep::to_torch {

/// Four bytes of a file, which hold the CRC of a record that ends before them.
struct CrcSlot {
  std::uint64_t offset = 0;
  std::size_t record = 0;
};

/// Computes the CRCs of records from the tiles on their way to `output`, and fills in the slots. A
/// tile that overtakes a part of a record whose CRC it needs is held until that part has come: at
/// most one for each thread, and those of the directory.
class CrcFiller {
 public:
  /// Both lists are in the order of the file.
  CrcFiller(std::vector<Range> records, std::vector<CrcSlot> slots, Output& output);

  /// Many threads may call this at once.
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void check_finished() const;

 private:
  void add_to_crcs(std::uint64_t offset, std::span<const std::byte> bytes);
  std::span<const CrcSlot> slots_in(std::uint64_t offset, std::uint64_t size) const;
  bool is_ready(std::uint64_t offset, std::uint64_t size) const;
  void write_filled(std::uint64_t offset, std::span<const std::byte> bytes);
  bool write_one_held();

  std::vector<Range> records_;
  std::vector<CrcSlot> slots_;
  Output& output_;
  std::deque<PiecewiseCrc> crcs_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::vector<std::byte>> held_;
};

}  // namespace tensorkeep::to_torch
