#include "stores/aws/key_programs.hpp"

#include <system_error>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/io/checked_calls.hpp"
#include "core/platform/program.hpp"

namespace tensorkeep::remote {
namespace {

constexpr std::size_t most_output_bytes = 1 * mib;

/// Neither the arguments nor the output are shown, since both may hold secrets.
KeySource program_source(const Profile& profile, const std::vector<std::string>& command,
                         const std::string& if_missing, const std::string& if_failed) {
  const std::string name = fmt::format("the program {} of the AWS profile {}",
                                       quote(command.front()), quote(profile.name));
  std::string identity = fmt::format("program\n{}\n{}", name_of(aws_config_file()), profile.name);
  for (const auto& [key, value] : profile.settings.values)
    identity += fmt::format("\n{}={}", key, value);
  const auto fetch = [=] {
    platform::ProgramResult result;
    try {
      result = platform::run_program(command, most_output_bytes, InterruptionScope::poll);
    } catch (const std::system_error& error) {
      fail(ErrorCode::io, "{} cannot be started ({}). {}", name, error.code().message(),
           if_missing);
    }
    if (!result.has_succeeded)
      fail(ErrorCode::io, "{} failed, and its reason is on standard error. {}", name, if_failed);
    return keys_from_json(result.output, name);
  };
  return {name, identity, fetch};
}

}  // namespace

KeySource credential_process(const Profile& profile) {
  const std::vector<std::string> command = shell_words(profile.settings["credential_process"]);
  if (command.empty()) {
    fail(ErrorCode::invalid_argument,
         "the credential_process of the AWS profile {} is empty, or has a quotation with no end. "
         "Fix it in {}",
         quote(profile.name), printable(name_of(aws_config_file())));
  }
  const char* remedy = "Check the profile's credential_process";
  return program_source(profile, command, remedy, remedy);
}

KeySource aws_program(const Profile& profile, const std::string& remedy) {
  return program_source(
      profile,
      {"aws", "configure", "export-credentials", "--profile", profile.name, "--format", "process"},
      "This profile needs version 2.9 or later of AWS's CLI on the PATH", remedy);
}

}  // namespace tensorkeep::remote
