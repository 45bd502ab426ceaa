#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"

namespace tensorkeep::cli {
namespace {

using Commands = std::vector<CommandUsage>;

/// Without what would end a quoted word or a zsh description.
std::string plain(std::string text) {
  std::erase_if(text, [](char each) {
    return std::string_view("'`[]\\").find(each) != std::string_view::npos;
  });
  return text;
}

std::string for_bash(const Commands& commands) {
  std::string names;
  std::string values;
  std::string options;
  for (const CommandUsage& command : commands) {
    names += " " + command.name;
    options += fmt::format("      {}) words='", command.name);
    for (const OptionUsage& option : command.options) {
      options += " " + option.name;
      if (option.choices.empty()) continue;
      values += fmt::format("      '{} {}') words='{}' ;;\n", command.name, option.name,
                            fmt::join(option.choices, " "));
    }
    options += "' ;;\n";
  }
  return fmt::format(R"(_tensorkeep() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  if ((COMP_CWORD == 1)); then
    words='--help --version{}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  else
    case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD - 1]}}" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _tensorkeep tensorkeep
)",
                     names, options, values);
}

std::string for_zsh(const Commands& commands) {
  std::string names;
  std::string cases;
  for (const CommandUsage& command : commands) {
    names += fmt::format("\n    '{}:{}'", command.name, plain(command.summary));
    cases += fmt::format("    {}) _arguments", command.name);
    for (const OptionUsage& option : command.options) {
      const std::string action =
          option.choices.empty() ? "_files" : fmt::format("({})", fmt::join(option.choices, " "));
      cases += fmt::format(" \\\n      '*{}[{}]{}'", option.name, plain(option.summary),
                           option.takes_value ? ":value:" + action : "");
    }
    cases += " '*:file:_files' ;;\n";
  }
  return fmt::format(R"(#compdef tensorkeep
_tensorkeep() {{
  local -a names=({})
  if ((CURRENT == 2)); then
    _describe command names
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _tensorkeep ]]; then _tensorkeep; else compdef _tensorkeep tensorkeep; fi
)",
                     names, cases);
}

std::string for_fish(const Commands& commands) {
  std::string script;
  for (const CommandUsage& command : commands) {
    script += fmt::format("complete -c tensorkeep -n __fish_use_subcommand -f -a {} -d '{}'\n",
                          command.name, plain(command.summary));
    for (const OptionUsage& option : command.options) {
      script +=
          fmt::format("complete -c tensorkeep -n '__fish_seen_subcommand_from {}' -l {} -d '{}'",
                      command.name, option.name.substr(2), plain(option.summary));
      if (!option.choices.empty())
        script += fmt::format(" -f -a '{}'", fmt::join(option.choices, " "));
      script += option.takes_value ? " -r\n" : "\n";
    }
  }
  return script;
}

}  // namespace

int completions(const CompletionsArguments& arguments) {
  const auto& [shell, commands] = arguments;
  print(shell == "bash"  ? for_bash(commands)
        : shell == "zsh" ? for_zsh(commands)
                         : for_fish(commands));
  return exit_success;
}

}  // namespace tensorkeep::cli
