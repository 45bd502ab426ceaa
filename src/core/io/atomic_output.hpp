#pragma once

#include <vector>

#include "core/io/file_output.hpp"
#include "core/io/staged_file.hpp"

namespace tensorkeep {

/// Fills a staged file as fast as its file system allows, then publishes it.
class AtomicOutput final : public Output {
 public:
  AtomicOutput(SaveTarget target, OutputOptions options);

  WriteHints prepare(std::uint64_t size) override;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override;
  void prepare_commit() override;
  void commit() override;

 private:
  bool try_reserve(std::uint64_t size) const;
  void write_body(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void write_ends() const;

  OutputOptions options_;
  StagedFile file_;
  bool direct_ = false;
  /// The first page is written last, so a file that a kill leaves behind never looks valid.
  std::vector<std::byte> head_;
  /// The end, written last: direct I/O cannot write a partial page.
  std::vector<std::byte> tail_;
  std::uint64_t tail_offset_ = 0;
};

}  // namespace tensorkeep
