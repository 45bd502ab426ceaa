#pragma once

#include <string>

#include "stores/aws/endpoints.hpp"
#include "stores/aws/keys.hpp"
#include "stores/s3/bucket.hpp"

namespace tensorkeep::remote {

/// s3://bucket, with AWS's settings. Making one sends no request.
class AwsBucket final : public Bucket {
 public:
  explicit AwsBucket(const std::string& url);

  std::string url_of(const std::string& target) const override;
  bool may_check_crcs() const override;
  void note_that_crcs_are_unchecked() const override;

 private:
  /// What the process has learnt from the server, so that it need not for each file.
  struct Facts {
    std::string region;
    bool ignores_crcs = false;
  };

  template <class Use>
  auto with_facts(const Use& use) const;
  std::string region() const;
  std::string region_named_by(const Reply& reply, const Credentials& sent) const;

  Credentials credentials() const override;
  bool adapt_to(const Reply& reply, const Credentials& sent) const override;
  const char* server_name() const override { return "S3"; }
  std::string advice_on_denial(const std::string& code, const Credentials& sent) const override;

  Profile profile_;
  Endpoint endpoint_;
  bool is_anonymous_;
  KeySource keys_;
};

}  // namespace tensorkeep::remote
