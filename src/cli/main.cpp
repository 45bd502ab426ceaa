#include <CLI/CLI.hpp>
#include <string>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/options.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/process.hpp"
#include "models/steps/dtype_rules.hpp"
#include "models/steps/merge.hpp"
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
    add_inspect();
    add_verify();
    add_hash();
    add_convert();
    add_merge();
    add_split();
    add_scan();
    add_diff();
    add_metadata();
    add_command("formats", "List the formats that can be read", "--json", formats, formats_)
        .add_flag("--json", formats_.json, "Print as JSON");
    add_command("families", "List the architectures that can be quantized, split and exported",
                "--json", list_families, formats_)
        .add_flag("--json", formats_.json, "Print as JSON");
    add_completions();
  }

  int run(int argc, char** argv) {
    app_.failure_message([=](const CLI::App*, const CLI::Error& error) {
      std::string text = error.what();
      for (const std::string_view given : std::span(argv, static_cast<std::size_t>(argc))) {
        if (const std::size_t at = text.find(given); at != std::string::npos)
          text.replace(at, given.size(), without_secrets(given));
      }
      return "error: " + printable(text) + "\nRun with --help for the usage.\n";
    });
    try {
      app_.parse(argc, argv);
      if (!chosen_) throw CLI::RequiredError("A command");
      if (app_.got_subcommand("merge")) check_merge();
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
    CLI::App& parser = add_command("inspect", "Show what a file holds, without reading the weights",
                                   "model.safetensors --json", inspect, inspect_);
    parser.add_option("FILE", inspect_.file, "A file, a shard index or a model's folder")
        ->required();
    parser.add_flag("--all", inspect_.all,
                    "List every tensor, with a graph's constants, and metadata in full");
    parser.add_flag("--stats", inspect_.stats, "Read each tensor, and describe its values");
    parser.add_flag("--json", inspect_.json, "Print everything as JSON");
    add_adapters(parser, inspect_.input.adapters);
    add_dequantize(parser, inspect_.input);
    add_input_options(parser, inspect_.input);
    add_threads(parser);
  }

  void add_verify() {
    CLI::App& parser =
        add_command("verify", "Check that files are valid, whole and true to their checksums",
                    "*.safetensors", verify, verify_);
    parser.add_option("FILE", verify_.files, "Files, shard indexes or models' folders")->required();
    parser.add_flag_callback(
        "--require-checksums", [this] { verify_.input.verify = Verify::always; },
        "Fail for a file that has no checksums");
    add_input_options(parser, verify_.input);
    add_skip_unsupported(parser, verify_.input);
    add_threads(parser);
  }

  void add_hash() {
    CLI::App& parser =
        add_command("hash", "Print a SHA-256 of the tensors, whatever their format or order",
                    "pytorch_model.bin model.safetensors", hash, hash_);
    parser.add_option("FILE", hash_.files, "Files, shard indexes or models' folders")->required();
    add_adapters(parser, hash_.input.adapters);
    add_dequantize(parser, hash_.input);
    add_input_options(parser, hash_.input);
    add_skip_unsupported(parser, hash_.input);
    add_threads(parser);
  }

  void add_convert() {
    CLI::App& parser = add_command(
        "convert", "Write any checkpoint as safetensors or GGUF, running none of its code",
        "last.ckpt model.safetensors --root state_dict --dtype bf16", convert, convert_);
    parser.add_option("IN", convert_.input, "A file, a shard index or a model's folder")
        ->required();
    parser.add_option("OUT", convert_.output, "A .safetensors or .gguf file, or a folder")
        ->required();
    add_adapters(parser, convert_.options.input.adapters);
    parser
        .add_option("--base", convert_.options.base,
                    "For an adapter that is written as GGUF: the model that it was trained on")
        ->type_name("PATH");
    parser.add_flag("--keep-structure", convert_.options.keep_structure,
                    "Write a pickle's whole nested state, and not only its tensors");
    parser.add_flag("--to-torch", convert_.options.to_torch,
                    "Write a pickle that torch.load reads with weights_only=True");
    parser.add_flag("--keep-classes", convert_.options.keep_classes,
                    "With --to-torch: keep objects that torch loads only after add_safe_globals");
    add_conversion(parser, convert_.options, convert_.json);
  }

  void add_merge() {
    CLI::App& parser =
        add_command("merge", "Average models, or combine them with weights",
                    "tuned/ other/ base/ --weights 1,1,-1 --output merged/", merge, merge_);
    ConvertArguments& conversion = merge_.conversion;
    MergeOptions& merging = merge_.merging;
    parser
        .add_option("MODEL", merge_.inputs, "Two or more files, shard indexes or models' folders")
        ->required();
    parser
        .add_option("-o,--output", conversion.output, "A .safetensors or .gguf file, or a folder")
        ->type_name("OUT")
        ->required();
    add_each(parser, "--weights", "W,W,...",
             "One for each model, not normalized; by default the mean",
             [&](const std::string& list) {
               for (const std::string& each : CLI::detail::split(list + ",", ','))
                 merging.weights.push_back(finite_number(trimmed(each)));
             });
    add_each(parser, "--method", "",
             "A weighted sum (the default), or spherical interpolation of two models",
             [&](const std::string& name) {
               merging.method = name == "slerp" ? MergeMethod::slerp : MergeMethod::sum;
             })
        ->check(CLI::IsMember({"sum", "slerp"}));
    add_adapters(parser, conversion.options.input.adapters,
                 "Merge this adapter, such as a LoRA, into the result; may be repeated");
    add_conversion(parser, conversion.options, conversion.json);
  }

  /// Weights that do not fit the inputs are wrong usage.
  void check_merge() const {
    try {
      merge_weights(merge_.merging, merge_.inputs.size());
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
  }

  /// The options that `convert` and `merge` share.
  void add_conversion(CLI::App& parser, ConvertOptions& options, bool& json) {
    add_selection(parser, options, "Options");
    add_each(
        parser, "--tied", "", "Store each name of a tied weight (the default), or only the first",
        [&](const std::string& way) { options.tied = way == "drop" ? Tied::drop : Tied::keep; })
        ->check(CLI::IsMember({"keep", "drop"}));
    add_each(parser, "--dtype", "DTYPE", "Cast the floats, to such as f32, f16 or bf16",
             [&](const std::string& name) { options.dtype = cast_target(name); });
    add_each(
        parser, "--dtype-for", "GLOB=DTYPE",
        "Give these names, or this component, another dtype or GGUF type; the first match "
        "decides",
        [&](const std::string& rule) {
          auto [pattern, name] = split_pair(rule);
          const auto rule_for = gguf_type_rule(pattern, name);
          options.dtype_for.push_back(rule_for ? *rule_for : DTypeRule{pattern, cast_target(name)});
        });
    add_dequantize(parser, options.input);
    parser
        .add_option("--quantize", options.quantize,
                    "For a folder: such as fp8, nvfp4 or nf4. For GGUF: such as Q4_K_M or Q8_0")
        ->type_name("TYPE");
    add_each(parser, "--keep-float", "GLOB", "Do not quantize names that match; may be repeated",
             [&](const std::string& glob) { options.keep_float.push_back(glob); });
    add_each(parser, "--quantize-only", "GLOB",
             "Quantize the weights that match, in any architecture; may be repeated",
             [&](const std::string& glob) { options.quantize_only.push_back(glob); });
    parser.add_option("--imatrix", options.imatrix, "An importance matrix from llama-imatrix")
        ->type_name("FILE");
    parser
        .add_option(
            "--layout", options.layout,
            "With 'torch', ONNX, Keras, TensorFlow and Flax weights get PyTorch's names and "
            "orientation. With 'transformers', GGUF gets its config and tokenizer back too")
        ->check(CLI::IsMember({"torch", "transformers"}));
    add_each(parser, "--max-shard-size", "SIZE",
             "Write shards, or split GGUF files, of at most this size, such as 5GB",
             [&](const std::string& size) { options.max_shard_bytes = parse_size(size); });
    add_each(parser, "--metadata", "KEY=VALUE", "Add to the metadata; may be repeated",
             [&](const std::string& pair) {
               auto [key, value] = split_pair(pair);
               options.metadata[key] = std::move(value);
             });
    add_checksum(parser, options.checksum);
    parser.add_flag("--dry-run", options.dry_run, "Say what would be written, and write nothing");
    parser.add_flag("--force", options.force, "Replace an existing output");
    parser.add_flag("--json", json, "Print the report as JSON");
    add_input_options(parser, options.input);
    add_skip_unsupported(parser, options.input);
    add_threads(parser);
  }

  void add_split() {
    CLI::App& parser = add_command("split", "Write a file for each rank; convert joins them again",
                                   "llama/ ranks/ --tp 4 --pp 2", split, split_);
    SplitOptions& options = split_.options;
    parser.add_option("MODEL", split_.input, "A file, a shard index or a model's folder")
        ->required();
    parser.add_option("OUT", split_.output, "A folder")->required();
    parser.add_option("--tp,--world-size", options.world_size, "The ranks of tensor parallelism")
        ->check(CLI::Range(1, 4096));
    parser.add_option("--pp,--stages", options.stages, "The stages of the pipeline")
        ->check(CLI::Range(1, 256));
    parser.add_option("--plan", split_.plan,
                      "A JSON file, instead of the built-in plan for config.json");
    add_adapters(parser, options.input.adapters);
    add_checksum(parser, options.checksum);
    parser.add_flag("--dry-run", options.dry_run, "Print each rank's bytes, and write nothing");
    parser.add_flag("--force", options.force, "Replace an earlier split");
    parser.add_flag("--json", split_.json, "Print the ranks as JSON");
    add_input_options(parser, options.input);
    add_skip_unsupported(parser, options.input);
    add_threads(parser);
  }

  void add_scan() {
    CLI::App& parser =
        add_command("scan", "Find the code that loading would run, and fail unless it is harmless",
                    "downloads/ --allow 'team.layers.*'", scan, scan_);
    parser.add_option("FILE", scan_.files, "Files, shard indexes or folders")->required();
    add_each(parser, "--allow", "NAME", "Pass this import or finding, or a glob; may be repeated",
             [this](const std::string& name) { scan_.options.allow.push_back(name); });
    add_each(parser, "--allow-file", "FILE", "Pass the names in this file, one on each line",
             [this](const std::string& file) { scan_.allow_files.push_back(file); });
    parser.add_flag("--strict", scan_.strict, "Exit with 3 if anything was not examined");
    add_each(parser, "--max-bytes", "SIZE",
             "The most that the members of one archive may add up to",
             [this](const std::string& size) { scan_.options.max_bytes = parse_size(size); });
    parser.add_flag("--json", scan_.json, "Print the reports as JSON");
    add_limits(parser);
  }

  void add_diff() {
    CLI::App& parser =
        add_command("diff", "Compare the tensors of two checkpoints, and fail if they differ",
                    "pytorch_model.bin model.safetensors --atol 1e-3", diff, diff_);
    parser.add_option("A", diff_.left, "A file, a shard index or a model's folder")->required();
    parser.add_option("B", diff_.right, "Another, of any format")->required();
    parser.add_option("--atol", diff_.atol, "The absolute error to allow")
        ->check(CLI::NonNegativeNumber);
    parser.add_option("--rtol", diff_.rtol, "The error to allow, as a share of B's value")
        ->check(CLI::NonNegativeNumber);
    parser.add_flag("--json", diff_.json, "Print every tensor's result as JSON");
    add_selection(parser, diff_.selection, "To select from A, as convert does");
    parser.add_option("--layout", diff_.selection.layout, "First give A this layout")
        ->check(CLI::IsMember({"torch", "transformers"}))
        ->group("To select from A, as convert does");
    parser.add_flag("--both", diff_.selects_both, "Apply that selection to B too")
        ->group("To select from A, as convert does");
    add_adapters(parser, diff_.left_adapters,
                 "Merge this adapter, such as a LoRA, into A; may be repeated");
    add_dequantize(parser, diff_.input);
    add_input_options(parser, diff_.input);
    add_skip_unsupported(parser, diff_.input);
    add_threads(parser);
  }

  void add_metadata() {
    CLI::App& parser =
        add_command("metadata", "Show or change the metadata of a safetensors file",
                    "model.safetensors --set format=pt --remove draft", metadata, metadata_);
    parser.add_option("FILE", metadata_.file, "A file or a model's folder")->required();
    add_each(parser, "--get", "KEY", "Print only this key's value", [&](const std::string& key) {
      if (std::exchange(metadata_.get, key))
        fail(ErrorCode::invalid_argument, "give one key, or none for all");
    });
    add_each(parser, "--remove", "KEY", "Remove a key; may be repeated",
             [&](const std::string& key) { metadata_.changes[key].reset(); });
    add_each(parser, "--set", "KEY=VALUE", "Set a key; may be repeated",
             [&](const std::string& pair) {
               auto [key, value] = split_pair(pair);
               metadata_.changes[key] = std::move(value);
             });
    parser.add_flag("--json", metadata_.json, "Print as JSON");
    add_input_options(parser, metadata_.input);
  }

  void add_completions() {
    add_command("completions", "Print a script that completes commands and options in a shell",
                "bash > ~/.local/share/bash-completion/completions/tensorkeep", completions,
                completions_)
        .preparse_callback([this](std::size_t) {
          for (const CLI::App* command : std::as_const(app_).get_subcommands({}))
            completions_.commands.push_back(usage_of(*command));
        })
        ->add_option("SHELL", completions_.shell)
        ->required()
        ->check(CLI::IsMember({"bash", "zsh", "fish"}));
  }

  CLI::App app_{"Store, load, convert and check model weights.", "tensorkeep"};
  std::function<int()> chosen_;
  unsigned threads_ = 0;
  InspectArguments inspect_;
  VerifyArguments verify_;
  HashArguments hash_;
  ConvertArguments convert_;
  MergeArguments merge_;
  SplitArguments split_;
  ScanArguments scan_;
  DiffArguments diff_;
  MetadataArguments metadata_;
  FormatsArguments formats_;
  CompletionsArguments completions_;
};

}  // namespace
}  // namespace tensorkeep::cli

int main(int argc, char** argv) {
  namespace cli = tensorkeep::cli;
  return tensorkeep::platform::run_main(argc, argv, [](int count, char** arguments) {
    return cli::report_errors([&] { return cli::Program().run(count, arguments); });
  });
}
