#include "stores/s3/bucket.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "stores/aws/xml.hpp"

namespace tensorkeep::remote {

Bucket::Bucket(const std::string& url) : name_(Url(url).authority) {
  if (name_.empty() || name_[0] == '.' || percent_encoded(name_) != name_) {
    fail(ErrorCode::invalid_argument, "write it as {}://bucket/key, with the keys in variables",
         Url(url).scheme);
  }
}

std::string Bucket::target_of(const std::string& url) {
  return percent_encoded(Url(url).path, "/");
}

std::string Bucket::in_path(const std::string& endpoint, const std::string& target) const {
  return endpoint + "/" + name_ + target.substr(target.starts_with("/?") ? 1 : 0);
}

std::string Bucket::describe(const Reply& reply, const Credentials& sent) const {
  return describe_xml_error(reply, sent);
}

void Bucket::fail_with(const Reply& reply, const Credentials& sent) const {
  const std::string code = Xml(reply.body).text("Code");
  const std::string answer = fmt::format("{} answered {}", server_name(), describe(reply, sent));
  // The last two are for bytes that were damaged on their way.
  if (code == "RequestTimeout" || code == "BadDigest" || code == "IncompleteBody")
    throw Transient(answer);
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
  if (reply.status == 501 || code == "NotImplemented") {
    throw RequestRejected(ErrorCode::unsupported,
                          answer + ". It lacks this part of S3, so check the endpoint");
  }
  if (reply.status == 404) fail(ErrorCode::not_found, "the bucket has no such key. Check its name");
  if (code == "InvalidObjectState")
    fail(ErrorCode::unavailable, "{}. Restore the object from its archive first", answer);
  if (code == "RequestTimeTooSkewed") fail(ErrorCode::io, "{}. Set this machine's clock", answer);
  if (reply.status == 401 || reply.status == 403 || code.find("Token") != std::string::npos)
    fail(ErrorCode::io, "{}. {}", answer, advice_on_denial(code, sent));
  throw RequestRejected(ErrorCode::unavailable, answer + ". Check the endpoint and the region");
}

}  // namespace tensorkeep::remote
