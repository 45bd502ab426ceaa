#include "stores/s3/google_bucket.hpp"

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "stores/aws/profile.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

struct GoogleKeys {
  std::string id;
  std::string secret;
  std::string token;
  std::string token_file;

  bool empty() const { return id.empty() && secret.empty() && token.empty() && token_file.empty(); }
};

/// AWS's keys are never among them, since they are for another host.
GoogleKeys find_google_keys() {
  GoogleKeys keys{first_variable({"GS_ACCESS_KEY_ID"}), first_variable({"GS_SECRET_ACCESS_KEY"})};
  if (keys.empty())
    keys.token = first_variable({"GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"});
  if (keys.empty()) keys.token_file = name_of(user_path({"CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"}, ""));
  for (const std::string& file : boto_files()) {
    if (!keys.empty()) break;
    const Section section = parse_sections(text_if_there(platform::path_of(file)))["Credentials"];
    keys = {section["gs_access_key_id"], section["gs_secret_access_key"]};
  }
  return keys;
}

std::string google_endpoint() {
  const std::string host = first_variable({"STORAGE_EMULATOR_HOST"});
  if (host.empty()) return "https://storage.googleapis.com";
  return checked_endpoint(is_url(host) ? host : "http://" + host, "STORAGE_EMULATOR_HOST");
}

}  // namespace

bool has_google_keys() { return !find_google_keys().empty(); }

GoogleBucket::GoogleBucket(const std::string& url) : Bucket(url), endpoint_(google_endpoint()) {
  const GoogleKeys keys = find_google_keys();
  if (keys.id.empty() != keys.secret.empty())
    fail(ErrorCode::invalid_argument, "set both GS_ACCESS_KEY_ID and GS_SECRET_ACCESS_KEY");
  fixed_ = {.region = "auto", .key_id = keys.id, .secret_key = keys.secret};
  if (!keys.token.empty()) fixed_.headers = {"Authorization: Bearer " + keys.token};
  token_file_ = keys.token_file;
}

Credentials GoogleBucket::credentials() const {
  if (token_file_.empty()) return fixed_;
  const std::string token = text_if_there(platform::path_of(token_file_));
  if (!token.empty()) return {{"Authorization: Bearer " + token}};
  // It may be being rewritten.
  throw Transient(fmt::format("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE names {}, which is missing or empty",
                              quote(token_file_)),
                  0, true);
}

std::string GoogleBucket::advice_on_denial(const std::string& /*code*/,
                                           const Credentials& sent) const {
  if (!sent.key_id.empty()) return "Check the HMAC keys, and their account's permissions";
  if (!sent.headers.empty()) {
    return "Check the token's permissions. It may have expired: `gcloud auth print-access-token` "
           "gives a new one";
  }
  return "No credentials were found in GS_ACCESS_KEY_ID, GOOGLE_OAUTH_ACCESS_TOKEN, "
         "CLOUDSDK_AUTH_ACCESS_TOKEN, CLOUDSDK_AUTH_ACCESS_TOKEN_FILE or boto's files. Set one of "
         "those, or use Python with gcsfs, which finds Google's other credentials";
}

}  // namespace tensorkeep::remote
