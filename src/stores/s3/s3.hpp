#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "stores/http/service.hpp"
#include "stores/s3/aws_settings.hpp"

namespace tensorkeep::remote {

/// A target is what `target_of` gives, and perhaps a query.
class Bucket final : public Service {
 public:
  /// `url` is `s3://bucket/...`.
  explicit Bucket(const std::string& url);

  /// `url` is `s3://bucket/key`.
  static std::string target_of(const std::string& url);

 private:
  std::string url_of(const std::string& target) const override;
  Credentials credentials() const override;
  bool adapt_to(const Reply& reply) const override;
  [[noreturn]] void fail_with(const Reply& reply) const override;

  std::string name_;
  AwsSettings settings_;
  mutable std::mutex mutex_;
  mutable std::string region_;
};

}  // namespace tensorkeep::remote
