#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "tensorkeep/checksums.hpp"
#include "tensorkeep/header.hpp"
#include "tensorkeep/open_options.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// One open safetensors file. It validates the header and makes tensor handles on demand; they
/// may outlive it. Safe to share among threads.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::shared_ptr<const Source> source);
  explicit SafetensorsFile(const std::filesystem::path& path);
  explicit SafetensorsFile(Bytes bytes);

  const Header& header() const { return header_; }
  const std::shared_ptr<const Source>& source() const { return source_; }

  /// Throws `not_found`.
  std::size_t index_of(std::string_view name) const;
  Tensor tensor(std::string_view name) const { return tensor_at(index_of(name)); }
  Tensor tensor_at(std::size_t index) const;
  Checkpoint checkpoint() const;
  /// The same file, but a read from a damaged tensor throws `corrupt`.
  SafetensorsFile verifying(Verify verify = Verify::always) const;

 private:
  std::shared_ptr<const Source> source_;
  Header header_;
};

struct SaveOptions {
  /// Whether the file is on the device when the call returns.
  bool durable = true;
  TransferOptions transfer;
  /// Stores checksums, even if the metadata does not ask for them.
  bool checksum = false;
};

/// Writes a safetensors file. `path` keeps its old content until the new one is whole.
Stats save(const Checkpoint& checkpoint, const std::filesystem::path& path,
           const SaveOptions& options = {});
Stats save(const Checkpoint& checkpoint, Output& output, const TransferOptions& options = {});

/// The bytes of the file that `save` would write.
Buffer serialize(const Checkpoint& checkpoint, const TransferOptions& options = {});
/// The same in the caller's memory: `reserve` is called once, with the size.
void serialize_into(const Checkpoint& checkpoint,
                    const std::function<std::byte*(std::uint64_t size)>& reserve,
                    const TransferOptions& options = {});

}  // namespace tensorkeep
