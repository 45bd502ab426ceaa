#include <CLI/CLI.hpp>
#include <string>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "tensorkeep/threads.hpp"
#include "tensorkeep/version.hpp"

namespace tensorkeep::cli {
namespace {

/// The command line, and the command that parsing it chose.
class Program {
 public:
  Program() {
    app_.set_version_flag("--version", std::string("tensorkeep ") + version);
    app_.require_subcommand(0, 1);
    app_.footer("Exit status: 0 on success, 1 for bad input or a failed check, 2 for wrong usage.");
    app_.failure_message([](const CLI::App*, const CLI::Error& error) {
      return "error: " + printable(error.what()) + "\nRun with --help for the usage.\n";
    });
    add_inspect();
    add_verify();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      if (!chosen_) throw CLI::RequiredError("A command");
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? exit_success : exit_usage;
    }
    set_num_threads(threads_);
    return chosen_();
  }

 private:
  template <class Arguments>
  CLI::App& add_command(const char* name, const char* summary, const char* example,
                        int (*command)(const Arguments&), const Arguments& arguments) {
    CLI::App& parser = *app_.add_subcommand(name, summary);
    parser.footer(std::string("Example: tensorkeep ") + name + " " + example);
    parser.callback([this, command, &arguments] {
      chosen_ = [command, &arguments] { return command(arguments); };
    });
    return parser;
  }

  void add_threads(CLI::App& parser) {
    parser.add_option("--threads", threads_, "The most threads to use")->check(CLI::Range(1, 4096));
  }

  void add_inspect() {
    CLI::App& parser = add_command("inspect", "Show what a file holds, from its header alone",
                                   "model.safetensors --json", inspect, inspect_);
    parser.add_option("FILE", inspect_.file, "A file, a shard index or a model's folder")
        ->required();
    parser.add_flag("--all", inspect_.all, "List every tensor, and metadata in full");
    parser.add_flag("--json", inspect_.json, "Print everything as JSON");
  }

  void add_verify() {
    CLI::App& parser =
        add_command("verify", "Check that files are valid and can be read to the end",
                    "*.safetensors", verify, verify_);
    parser.add_option("FILE", verify_.files, "Files, shard indexes or models' folders")->required();
    add_threads(parser);
  }

  CLI::App app_{"Store, load and check model weights.", "tensorkeep"};
  std::function<int()> chosen_;
  unsigned threads_ = 0;
  InspectArguments inspect_;
  VerifyArguments verify_;
};

}  // namespace
}  // namespace tensorkeep::cli

int main(int argc, char** argv) {
  namespace cli = tensorkeep::cli;
  return cli::report_errors([&] { return cli::Program().run(argc, argv); });
}
