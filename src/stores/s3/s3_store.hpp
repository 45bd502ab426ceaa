#pragma once

#include "stores/http/web.hpp"

namespace tensorkeep::remote {

/// s3://bucket/key, on AWS or on any server that speaks its protocol, and gs://bucket/key.
class S3Store final : public RemoteStore {
 public:
  std::shared_ptr<const Folder> folder(const Location& location, bool read_ahead) const override;

  bool is_writable() const override { return true; }
  std::unique_ptr<Output> create(const Location& file, const OutputOptions& options) const override;
  void remove(const Location& file) const override;
};

}  // namespace tensorkeep::remote
