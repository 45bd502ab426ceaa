#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/platform/process.hpp"
#include "stores/s3/bucket.hpp"

namespace tensorkeep::remote {

/// The requests of one multipart upload. It is aborted unless it is completed.
///
/// Each part goes with a checksum, which Object Lock demands: a CRC-32 if the server says that it
/// checks those, and otherwise an MD5, which all servers check but which is slow to compute.
class Multipart {
 public:
  Multipart(std::shared_ptr<const Bucket> bucket, std::string target, std::size_t part_count);
  Multipart(const Multipart&) = delete;
  Multipart& operator=(const Multipart&) = delete;
  ~Multipart() { abort(); }

  /// Many threads may send different parts at once.
  void send_part(std::size_t index, std::span<const std::byte> bytes);
  /// With `is_new`, it fails if the key exists, on servers that know such conditions.
  void complete(bool is_new);

 private:
  struct SentPart {
    std::string tag;
    std::string crc;
  };

  Reply start(const std::vector<std::string>& headers);
  bool try_start_with_crcs();
  void abort() noexcept;
  std::string list_of_parts() const;

  std::shared_ptr<const Bucket> bucket_;
  std::string target_;
  /// Encoded for a query. Empty unless the upload is open.
  std::string id_;
  bool uses_crcs_ = false;
  /// A forked child must not abort its parent's upload.
  std::int64_t process_ = platform::process_id();
  std::vector<SentPart> parts_;
};

}  // namespace tensorkeep::remote
