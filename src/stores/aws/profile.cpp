#include "stores/aws/profile.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/fail.hpp"
#include "stores/http/user_files.hpp"

namespace tensorkeep::remote {
namespace {

/// Whether there is such a section. Its values replace those in `out`.
bool add_section(const std::map<std::string, Section>& file, const std::string& title,
                 Section& out) {
  const auto found = file.find(title);
  if (found == file.end()) return false;
  for (const auto& [key, value] : found->second.values) out.values[key] = value;
  return true;
}

}  // namespace

std::string Section::operator[](std::string_view key) const {
  const auto found = values.find(key);
  return found != values.end() ? found->second : "";
}

std::map<std::string, Section> parse_sections(std::string_view text) {
  std::map<std::string, Section> sections;
  std::string title;
  std::string parent;
  std::size_t parent_indent = 0;
  for (const std::string_view raw : lines_of(text)) {
    const std::string_view line = trimmed(raw);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (line[0] == '[') {
      const std::string_view given = trimmed(line.substr(1, line.find(']') - 1));
      const std::vector<std::string> words = shell_words(given);
      title = words.empty() ? std::string(given) : fmt::format("{}", fmt::join(words, " "));
      sections.try_emplace(title);
      parent.clear();
      continue;
    }
    const std::size_t equals = line.find_first_of("=:");
    if (equals == std::string_view::npos) continue;
    const std::string key = lower_case(trimmed(line.substr(0, equals)));
    const std::string_view value = trimmed(line.substr(equals + 1));
    const std::size_t indent = raw.find_first_not_of(" \t");
    if (indent <= parent_indent) parent.clear();
    sections[title].values[parent + key] = value;
    if (!value.empty() || !parent.empty()) continue;
    parent = key + ".";
    parent_indent = indent;
  }
  return sections;
}

std::vector<std::string> shell_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quotation = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char each = text[at];
    if (quotation == 0 && (each == ' ' || each == '\t')) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    const char next = at + 1 < text.size() ? text[at + 1] : '\0';
    // On Windows, backslashes separate folders.
    const bool can_escape =
        platform::has_windows_names
            ? next == '"'
            : next != '\0' &&
                  (quotation == 0 || (quotation == '"' && (next == '"' || next == '\\')));
    if (each == '\\' && can_escape) {
      words.back() += text[++at];
    } else if (quotation == 0 && (each == '"' || each == '\'')) {
      quotation = each;
    } else if (quotation != 0 && each == quotation) {
      quotation = 0;
    } else {
      words.back() += each;
    }
  }
  return quotation == 0 ? words : std::vector<std::string>();
}

std::filesystem::path aws_config_file() { return user_path({"AWS_CONFIG_FILE"}, "~/.aws/config"); }

std::filesystem::path aws_credentials_file() {
  return user_path({"AWS_SHARED_CREDENTIALS_FILE"}, "~/.aws/credentials");
}

std::vector<std::string> boto_files() {
  if (const std::string file = name_of(user_path({"BOTO_CONFIG"}, "")); !file.empty())
    return {file};
  return {"/etc/boto.cfg", name_of(user_path({}, "~/.boto"))};
}

std::optional<Profile> Profile::named(const std::string& name) {
  const auto config = parse_sections(text_if_there(aws_config_file()));
  const auto credentials = parse_sections(text_if_there(aws_credentials_file()));
  Profile profile{name};
  bool is_found = name == "default" && add_section(config, name, profile.settings);
  is_found |= add_section(config, "profile " + name, profile.settings);
  is_found |= add_section(credentials, name, profile.settings);
  if (!is_found) return std::nullopt;
  add_section(credentials, name, profile.in_credentials_file);
  const std::string services = profile.settings["services"];
  // Without its endpoints, the keys for another server would go to AWS.
  if (!services.empty() && !add_section(config, "services " + services, profile.settings)) {
    fail(ErrorCode::invalid_argument,
         "the AWS profile {} names the services {}, and AWS's config has no such section. Add it",
         quote(name), quote(services));
  }
  return profile;
}

Profile Profile::chosen() {
  const std::string given = first_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
  const std::string name = given.empty() ? "default" : given;
  if (auto profile = named(name)) return std::move(*profile);
  if (name == "default") return {name};
  fail(ErrorCode::invalid_argument, "AWS's files have no profile {}. Check AWS_PROFILE",
       quote(name));
}

std::string Profile::setting(const char* variable, std::string_view key) const {
  const std::string value = first_variable({variable});
  return value.empty() ? settings[key] : value;
}

bool Profile::is_true(const char* variable, std::string_view key) const {
  return lower_case(setting(variable, key)) == "true";
}

}  // namespace tensorkeep::remote
