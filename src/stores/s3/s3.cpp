#include "stores/s3/s3.hpp"

#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "stores/s3/xml.hpp"

namespace tensorkeep::remote {

Bucket::Bucket(const std::string& url)
    : name_(Url(url).authority),
      settings_(read_aws_settings()),
      region_(settings_.credentials.region) {
  if (name_.empty() || name_[0] == '.' || percent_encoded(name_) != name_)
    fail(ErrorCode::invalid_argument, "write it as s3://bucket/key, with keys in AWS_* variables");
}

std::string Bucket::target_of(const std::string& url) {
  return percent_encoded(Url(url).path, "/");
}

std::string Bucket::url_of(const std::string& target) const {
  const std::string region = credentials().region;
  const std::string endpoint = !settings_.endpoint.empty()
                                   ? settings_.endpoint
                                   : fmt::format("https://s3.{}.amazonaws.com{}", region,
                                                 region.starts_with("cn-") ? ".cn" : "");
  // A certificate covers no name with more dots.
  const bool fits_a_host =
      name_.find_first_of("._") == std::string::npos && lower_case(name_) == name_;
  if (settings_.endpoint.empty() ? !fits_a_host : !settings_.wants_virtual_hosts)
    return endpoint + "/" + name_ + target.substr(target.starts_with("/?") ? 1 : 0);
  return std::string(endpoint).insert(endpoint.find("://") + 3, name_ + ".") + target;
}

Credentials Bucket::credentials() const {
  Credentials current = settings_.credentials;
  const std::scoped_lock lock(mutex_);
  current.region = region_;
  return current;
}

bool Bucket::adapt_to(const Reply& reply) const {
  const Xml xml(reply.body);
  std::string region = reply.header("x-amz-bucket-region");
  if (region.empty()) region = xml.text("Region");
  if (!is_region(region)) return false;
  const std::scoped_lock lock(mutex_);
  // Another thread may have learnt it already.
  return std::exchange(region_, region) != region || reply.status == 301 ||
         xml.text("Code") == "AuthorizationHeaderMalformed";
}

void Bucket::fail_with(const Reply& reply) const {
  // The rest of the reply can repeat the key and the token.
  const std::string code = abbreviate(Xml(reply.body).text("Code"), 60);
  if (code == "RequestTimeout") throw Transient("the server waited too long for the request");
  if (code == "NoSuchBucket")
    fail(ErrorCode::io, "there is no bucket {}. Check its name and the endpoint", quote(name_));
  if (code == "NoSuchUpload") {
    fail(ErrorCode::unavailable,
         "the upload is gone: it was aborted, or it was completed and the reply was lost. The file "
         "is the old one or the new one, whole. Save it again");
  }
  if (reply.status == 412 || code == "ConditionalRequestConflict")
    fail(ErrorCode::unavailable,
         "another save has just written it. Save again once that has ended");
  if (reply.status == 501)
    fail(ErrorCode::unsupported, "the server lacks this part of S3. Check the endpoint");
  if (reply.status == 404) fail(ErrorCode::not_found, "the bucket has no such key. Check its name");
  const bool is_denied = reply.status == 401 || reply.status == 403 || code.ends_with("Token");
  const char* advice = !is_denied                       ? "Check the endpoint and the region"
                       : code == "RequestTimeTooSkewed" ? "Set this machine's clock"
                       : code == "ExpiredToken"         ? "Renew the session's token"
                       : settings_.credentials.key_id.empty()
                           ? "No credentials were found: set AWS_ACCESS_KEY_ID and "
                             "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
                           : "Check the credentials and their permissions. Without s3:ListBucket, "
                             "a missing key is denied too";
  fail(is_denied ? ErrorCode::io : ErrorCode::unavailable, "S3 answered {} {}. {}", reply.status,
       code, advice);
}

}  // namespace tensorkeep::remote
