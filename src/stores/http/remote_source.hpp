#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "stores/http/remote_file.hpp"
#include "stores/http/service.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep::remote {

/// Turns reads into few range requests.
class RemoteSource final : public Source {
 public:
  /// `name` has no secrets.
  RemoteSource(std::unique_ptr<const RemoteFile> file, std::string name);
  /// A file over HTTP.
  RemoteSource(std::shared_ptr<const Service> service, std::string target, std::string name);

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return file_->size(); }
  void read(std::span<const ReadRequest> requests) const override;
  void scan(Range range, const Visitor& visit) const override;
  ReadHints hints() const override;
  unsigned depth(Range range) const override;

  bool is_current() const;

 private:
  struct Page {
    std::uint64_t offset;
    std::string bytes;
  };

  /// Drops from the request's front what was at hand.
  void read_known(ReadRequest& request) const;
  /// For a parser, whose next read is likely to follow this one.
  void read_ahead(const ReadRequest& request) const;
  /// They ascend, and take one range request.
  void read_group(std::span<const ReadRequest> requests) const;

  std::string name_;
  std::unique_ptr<const RemoteFile> file_;
  mutable std::mutex mutex_;
  mutable std::deque<Page> pages_;
  mutable std::atomic<unsigned> in_flight_{0};
};

}  // namespace tensorkeep::remote
