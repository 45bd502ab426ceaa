#pragma once

#include <string>

#include "stores/http/service.hpp"

namespace tensorkeep::remote {

/// The server finds fault with the request itself, and not with who sent it.
struct RequestRejected : Error {
  using Error::Error;
};

/// A bucket on any server that speaks S3's protocol. A target is what `target_of` gives, and
/// perhaps a query.
class Bucket : public Service {
 public:
  /// `url` is `s3://bucket/key` or `gs://bucket/key`.
  static std::string target_of(const std::string& url);

  /// False if the server is known to check only the MD5 of an upload's parts.
  virtual bool may_check_crcs() const { return false; }
  virtual void note_that_crcs_are_unchecked() const {}

 protected:
  explicit Bucket(const std::string& url);

  const std::string& name() const { return name_; }
  /// The URL of a target on a server that has the bucket as the start of its paths.
  std::string in_path(const std::string& endpoint, const std::string& target) const;

 private:
  /// What messages call the server.
  virtual const char* server_name() const = 0;
  /// What to do when access is denied with this error code.
  virtual std::string advice_on_denial(const std::string& code, const Credentials& sent) const = 0;

  std::string describe(const Reply& reply, const Credentials& sent) const override;
  [[noreturn]] void fail_with(const Reply& reply, const Credentials& sent) const override;

  std::string name_;
};

}  // namespace tensorkeep::remote
