#pragma once

#include <deque>
#include <vector>

#include "core/digests/piecewise_crc.hpp"
#include "core/safetensors/file_plan.hpp"

namespace tensorkeep {

/// Computes a plan's checksums from the bytes on their way to `output`, and writes the header once
/// they are known. For a plan with none, it only passes calls on.
class ChecksumOutput final : public Output {
 public:
  ChecksumOutput(const FilePlan& plan, Output& output);

  WriteHints prepare(std::uint64_t size) override;
  /// After `prepare`: if the header must come first, reads every tensor to complete it. Returns
  /// how often each tensor will have been read in the end.
  unsigned read_ahead_if_in_order(const FilePlan& plan, const TransferOptions& options);
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override;
  void prepare_commit() override;
  void commit() override;

 private:
  void write_header();
  void start_checksums();
  void add_to_checksums(std::uint64_t offset, std::span<const std::byte> bytes);
  /// Returns whether any was different before.
  bool fill_slots();

  Output& output_;
  Tensor header_;
  std::vector<ChecksumSlot> slots_;
  std::deque<PiecewiseCrc> crcs_;
  WriteHints hints_;
  /// The start of the file, held back: the header and, for direct I/O, the rest of its last page.
  std::vector<std::byte> held_;
  bool is_prepared_to_commit_ = false;
};

}  // namespace tensorkeep
