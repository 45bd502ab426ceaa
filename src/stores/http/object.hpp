#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/io/spill_file.hpp"
#include "stores/http/remote_file.hpp"
#include "stores/http/service.hpp"
#include "tensorkeep/bytes.hpp"

namespace tensorkeep::remote {

/// One version of a file on a server. It gives bytes of that version, or throws.
class Object final : public RemoteFile {
 public:
  /// One request learns the size and the version, and brings the start. A resolver costs one more.
  Object(std::shared_ptr<const Service> service, std::string target);

  std::uint64_t size() const override { return size_; }
  const std::string& start() const override { return start_; }
  /// Not null if the server ignores ranges, and so sent all of it.
  const SpillFile* copy() const override { return copy_.get(); }

  /// Shows each byte of `range` to `take` once, in order, resuming after faults.
  void fetch(Range range, const Take& take) const override;
  /// Asks the server.
  bool is_current() const override;

 private:
  struct Changed;

  struct TooLarge {};

  void open();
  /// Asks a resolver, with no range, where the file is. It may send the file instead: if that is
  /// small and wanted, it goes into `whole`, and the reply is returned.
  std::optional<Reply> locate(std::string* whole) const;
  /// Sends a request to where the file was last found.
  Reply send_to_address(const Request& request) const;
  /// All of it from one reply, for a file whose replies do not say that they are of one version.
  const SpillFile& download() const;
  /// Advances `rest` past what arrives.
  void fetch_once(Range& rest, const Take& take) const;
  void check_version(const Reply& reply, std::optional<std::uint64_t> size) const;

  std::shared_ptr<const Service> service_;
  std::string target_;
  std::uint64_t size_ = 0;
  std::string start_;
  std::string version_;
  std::unique_ptr<SpillFile> copy_;
  mutable std::mutex download_mutex_;
  mutable std::unique_ptr<SpillFile> download_;
  /// Held while the file is located, so that one request serves all threads.
  mutable std::mutex address_mutex_;
  mutable std::string found_at_;
  mutable bool is_lost_;
};

}  // namespace tensorkeep::remote
