#pragma once

#include "core/io/file_output.hpp"
#include "core/io/save_target.hpp"
#include "core/platform/file.hpp"

namespace tensorkeep {

/// Writes front to back into a pipe or a device.
class StreamOutput final : public Output {
 public:
  StreamOutput(const SaveTarget& target, OutputOptions options);

  WriteHints prepare(std::uint64_t /*size*/) override { return {.in_order = true}; }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override;
  void prepare_commit() override;
  void commit() override;

 private:
  void wait() const;

  OutputOptions options_;
  platform::File file_;
};

}  // namespace tensorkeep
