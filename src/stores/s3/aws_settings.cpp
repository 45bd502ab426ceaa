#include "stores/s3/aws_settings.hpp"

#include <map>
#include <optional>

#include "core/base/fail.hpp"
#include "core/base/url.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

/// A setting that is indented below another, as below `s3 =`, has the key "s3.name".
using Section = std::map<std::string, std::string>;

/// Adds the keys of the section `title`, and says whether there is one.
bool read_section(const std::string& text, const std::string& title, Section& out) {
  bool is_inside = false;
  bool is_found = false;
  std::string parent;
  std::size_t parent_indent = 0;
  for (const std::string_view raw : lines_of(text)) {
    const std::string_view line = trimmed(raw);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (line[0] == '[') {
      std::string name(trimmed(line.substr(1, line.find(']') - 1)));
      std::erase(name, '"');
      is_inside = name == title;
      is_found |= is_inside;
      parent.clear();
      continue;
    }
    const std::size_t equals = line.find_first_of("=:");
    if (!is_inside || equals == std::string_view::npos) continue;
    const std::string key = lower_case(trimmed(line.substr(0, equals)));
    const std::string_view value = trimmed(line.substr(equals + 1));
    const std::size_t indent = raw.find_first_not_of(" \t");
    if (indent <= parent_indent) parent.clear();
    out[parent + key] = value;
    if (!value.empty() || !parent.empty()) continue;
    parent = key + ".";
    parent_indent = indent;
  }
  return is_found;
}

Section read_profile() {
  const std::string named = first_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
  const std::string name = named.empty() ? "default" : named;
  const std::string config = text_if_there(user_path({"AWS_CONFIG_FILE"}, "~/.aws/config"));
  Section profile;
  bool is_found = name == "default" && read_section(config, name, profile);
  is_found |= read_section(config, "profile " + name, profile);
  is_found |=
      read_section(text_if_there(user_path({"AWS_SHARED_CREDENTIALS_FILE"}, "~/.aws/credentials")),
                   name, profile);
  if (!is_found && name != "default")
    fail(ErrorCode::invalid_argument, "AWS's files have no profile {}. Check AWS_PROFILE",
         quote(name));
  read_section(config, "services " + profile["services"], profile);
  return profile;
}

void read_keys(Section& profile, Credentials& out) {
  std::string token = first_variable({"AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"});
  out.key_id = first_variable({"AWS_ACCESS_KEY_ID"});
  out.secret_key = first_variable({"AWS_SECRET_ACCESS_KEY"});
  if (out.key_id.empty() && out.secret_key.empty()) {
    for (const char* key : {"role_arn", "credential_process", "sso_session", "sso_start_url"}) {
      if (!profile.contains(key)) continue;
      fail(ErrorCode::invalid_argument,
           "AWS's profile uses {}, which is not supported. Set the variables that `aws configure "
           "export-credentials --format env` prints",
           key);
    }
    out.key_id = profile["aws_access_key_id"];
    out.secret_key = profile["aws_secret_access_key"];
    token = profile["aws_session_token"];
  }
  if (out.key_id.empty() != out.secret_key.empty())
    fail(ErrorCode::invalid_argument, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  if (out.key_id.find_first_of("\r\n") != std::string::npos)
    fail(ErrorCode::invalid_argument, "AWS_ACCESS_KEY_ID has a line break in it. Set it again");
  if (!token.empty()) out.headers.push_back("x-amz-security-token: " + token);
}

std::string first_of(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return {};
}

}  // namespace

bool is_region(std::string_view name) {
  return !name.empty() && name.find('.') == std::string_view::npos && percent_encoded(name) == name;
}

AwsSettings read_aws_settings() {
  Section profile = read_profile();
  AwsSettings settings{
      .endpoint = first_of({first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
                            profile["s3.endpoint_url"], profile["endpoint_url"]}),
      .wants_virtual_hosts = profile["s3.addressing_style"] == "virtual"};
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.empty() && !Url(settings.endpoint).is_http())
    fail(ErrorCode::invalid_argument, "S3's endpoint must start with https:// or http://");
  std::string& region = settings.credentials.region;
  region = first_of(
      {first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}), profile["region"], "us-east-1"});
  if (!is_region(region))
    fail(ErrorCode::invalid_argument, "{} is no region. Check AWS_REGION", quote(region));
  if (!is_switched_on({"AWS_NO_SIGN_REQUEST"})) read_keys(profile, settings.credentials);
  return settings;
}

}  // namespace tensorkeep::remote
