#pragma once

#include <string>

#include "stores/s3/bucket.hpp"

namespace tensorkeep::remote {

/// gs://bucket, through Google Cloud Storage's S3 interface. Making one sends no request.
class GoogleBucket final : public Bucket {
 public:
  explicit GoogleBucket(const std::string& url);

  std::string url_of(const std::string& target) const override {
    return in_path(endpoint_, target);
  }

 private:
  Credentials credentials() const override;
  const char* server_name() const override { return "Google Cloud Storage"; }
  std::string advice_on_denial(const std::string& code, const Credentials& sent) const override;

  std::string endpoint_;
  Credentials fixed_;
  /// It is read for each request, so that another program can keep the token fresh.
  std::string token_file_;
};

/// Whether the user has set HMAC keys or a bearer token for gs://.
bool has_google_keys();

}  // namespace tensorkeep::remote
