#include "stores/aws/identity.hpp"

#include <set>

#include "core/base/fail.hpp"
#include "core/io/checked_calls.hpp"
#include "core/platform/paths.hpp"
#include "stores/aws/key_programs.hpp"
#include "stores/aws/machine_roles.hpp"
#include "stores/aws/roles.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

using Choice = std::optional<KeySource>;

/// Keys that are written down. If a server refuses them, they are read again, since another program
/// may rotate them.
Choice written_keys(const std::string& name, const std::function<AwsKeys()>& read) {
  const AwsKeys keys = read();
  if (keys.id.empty()) return std::nullopt;
  checked_keys(keys, name);
  return KeySource{name, fmt::format("{}\n{}\n{}\n{}", name, keys.id, keys.secret, keys.token),
                   [=] { return checked_keys(read(), name); }};
}

AwsKeys keys_in(const Section& section) {
  return {section["aws_access_key_id"], section["aws_secret_access_key"],
          section[section.has("aws_session_token") ? "aws_session_token" : "aws_security_token"]};
}

Choice from_variables() {
  // Not read again: by then, the program may have set the keys of another server.
  AwsKeys keys{first_variable({"AWS_ACCESS_KEY_ID"}), first_variable({"AWS_SECRET_ACCESS_KEY"}),
               first_variable({"AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"})};
  return written_keys("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                      [held = std::move(keys)] { return held; });
}

Choice from_section(const Profile& profile, Section Profile::* section) {
  return written_keys("the profile " + quote(profile.name), [name = profile.name, section] {
    const std::optional<Profile> now = Profile::named(name);
    return now ? keys_in((*now).*section) : AwsKeys();
  });
}

/// The files of EC2's first tools, and of boto 2.
Choice from_older_files() {
  if (const std::string file = name_of(user_path({"AWS_CREDENTIAL_FILE"}, "")); !file.empty()) {
    Choice found = written_keys(quote(file), [file] {
      const Section section = parse_sections(text_if_there(platform::path_of(file)))[""];
      return AwsKeys{section["awsaccesskeyid"], section["awssecretkey"]};
    });
    if (found) return found;
  }
  for (const std::string& file : boto_files()) {
    Choice found = written_keys(quote(file), [file] {
      return keys_in(parse_sections(text_if_there(platform::path_of(file)))["Credentials"]);
    });
    if (found) return found;
  }
  return std::nullopt;
}

[[noreturn]] void fail_profile(const Profile& profile, std::string_view fault) {
  fail(ErrorCode::invalid_argument, "the AWS profile {} {}. Fix it in {}", quote(profile.name),
       fault, printable(name_of(aws_config_file())));
}

bool assumes_role(const Profile& profile) {
  return profile.settings.has("role_arn") && !profile.settings.has("web_identity_token_file");
}

class KeySearch {
 public:
  explicit KeySearch(const Profile& chosen) : chosen_(chosen), visited_{chosen.name} {}

  KeySource run() {
    Choice found = from_variables();
    if (!found && assumes_role(chosen_)) found = from_role(chosen_);
    if (!found) found = from_profile(chosen_, true);
    if (!found) found = from_older_files();
    if (!found) found = container_role();
    return found ? std::move(*found) : instance_role(chosen_);
  }

 private:
  Choice from_web_identity(const Profile& profile, bool reads_variables) const {
    const auto setting = [&](const char* variable, const char* key) {
      return reads_variables ? profile.setting(variable, key) : profile.settings[key];
    };
    const std::string file = setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
    if (file.empty()) return std::nullopt;
    const Role role{setting("AWS_ROLE_ARN", "role_arn"),
                    setting("AWS_ROLE_SESSION_NAME", "role_session_name")};
    if (role.arn.empty()) {
      fail(ErrorCode::invalid_argument,
           "a web identity's token is set, but no role to assume with it. Set AWS_ROLE_ARN, or the "
           "profile's role_arn");
    }
    return web_identity_role({chosen_, "sts"}, role, file);
  }

  Choice from_profile(const Profile& profile, bool reads_variables) const {
    if (Choice found = from_web_identity(profile, reads_variables)) return found;
    const auto log_in_with = [&](const char* command) {
      return aws_program(profile,
                         fmt::format("Run `{} --profile {}`", command, printable(profile.name)));
    };
    if (profile.settings.has("sso_role_name") || profile.settings.has("sso_account_id"))
      return log_in_with("aws sso login");
    if (Choice found = from_section(profile, &Profile::in_credentials_file)) return found;
    if (profile.settings.has("login_session")) return log_in_with("aws login");
    if (profile.settings.has("credential_process")) return credential_process(profile);
    return from_section(profile, &Profile::settings);
  }

  KeySource from_role(const Profile& profile) {
    const Section& settings = profile.settings;
    if (settings.has("source_profile") == settings.has("credential_source"))
      fail_profile(profile, "has a role_arn, and needs either source_profile or credential_source");
    if (settings.has("mfa_serial")) {
      return aws_program(profile, fmt::format("Run `aws sts get-caller-identity --profile {}` to "
                                              "enter the MFA code",
                                              printable(profile.name)));
    }
    const KeySource caller =
        settings.has("source_profile") ? from_source_profile(profile) : from_named_source(profile);
    return assumed_role({chosen_, "sts"},
                        {settings["role_arn"], settings["role_session_name"],
                         settings["external_id"], settings["duration_seconds"]},
                        caller);
  }

  KeySource from_source_profile(const Profile& profile) {
    const std::string name = profile.settings["source_profile"];
    const std::optional<Profile> source = Profile::named(name);
    if (!source)
      fail_profile(profile, fmt::format("has an unknown source_profile, {}", quote(name)));
    const bool has_keys = source->settings.has("aws_access_key_id");
    // A profile may assume its role with its own keys.
    if (!visited_.insert(name).second && (name != profile.name || !has_keys))
      fail_profile(profile, "has a source_profile that leads in a circle");
    if (!has_keys && assumes_role(*source)) return from_role(*source);
    if (Choice found = from_profile(*source, false)) return std::move(*found);
    fail_profile(*source, "is another's source_profile, and has no credentials");
  }

  KeySource from_named_source(const Profile& profile) const {
    const std::string name = profile.settings["credential_source"];
    if (name == "Ec2InstanceMetadata") return instance_role(chosen_);
    if (name != "Environment" && name != "EcsContainer") {
      fail_profile(profile,
                   "has a credential_source other than Environment, EcsContainer or "
                   "Ec2InstanceMetadata");
    }
    if (Choice found = name == "Environment" ? from_variables() : container_role())
      return std::move(*found);
    fail_profile(profile,
                 fmt::format("has the credential_source {}, which has no keys here", name));
  }

  const Profile& chosen_;
  std::set<std::string> visited_;
};

}  // namespace

KeySource choose_key_source(const Profile& profile) { return KeySearch(profile).run(); }

std::string places_searched(const Profile& profile, const KeySource& chosen) {
  return fmt::format(
      "AWS_ACCESS_KEY_ID, AWS_WEB_IDENTITY_TOKEN_FILE, the profile {} in {} and {}, boto's files, "
      "AWS_CONTAINER_CREDENTIALS_*, or {}",
      quote(profile.name), printable(name_of(aws_credentials_file())),
      printable(name_of(aws_config_file())), chosen.name);
}

}  // namespace tensorkeep::remote
