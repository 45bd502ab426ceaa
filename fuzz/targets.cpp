// `--target=NAME` chooses what libFuzzer's inputs go to. README.md lists the targets.
#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <string>

#include "app/formats.hpp"
#include "app/open_state.hpp"
#include "checks.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/text_files.hpp"
#include "formats/layout/placer.hpp"
#include "formats/state/saved_state.hpp"
#include "models/derive/history.hpp"
#include "reference.hpp"
#include "stand_ins.hpp"
#include "structures.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::fuzz {
namespace {

namespace fs = std::filesystem;

OpenOptions options_for(std::string_view format) {
  return {.format = std::string(format),
          .skip_unsupported = true,
          .max_bytes = max_bytes,
          .verify = Verify::if_present,
          .decode_torch_tensors = true};
}

void read_shares(const Checkpoint& checkpoint, const Bundle& bundle) {
  const std::string_view plan = bundle.bytes_of("plan.json");
  const Partition partition(
      checkpoint, parse_plan(plan.empty() ? builtin_plan(bundle.bytes_of("config.json")) : plan), 2,
      1 + bundle.files.size() % 2);
  read_all(partition.share(1));
}

void read_in_both_layouts(const Model& model) {
  attempt([&] { read_all(model.checkpoint); });
  if (const auto& roles = history_of(model).input.roles) {
    if (roles->constants) attempt([&] { roles->constants(roles->tensors); });
    attempt([&] { read_all(to_torch_layout(model).checkpoint); });
  }
}

template <class Search>
void search_for_code(const Source& source, const Search& search) {
  Findings found(file_name_of(source), [](const SourcePtr& inner) { scan(inner); });
  attempt([&] { search(found); });
}

/// The first line is the file's name.
void find_code_in(std::string_view input) {
  const std::string_view name = input.substr(0, input.find('\n'));
  const SourcePtr source = source_of(input.substr(std::min(name.size() + 1, input.size())));
  search_for_code(*source, [&](Findings& found) { find_code_in_text(source, name, found); });
}

void scan_download(std::string_view input) {
  const ScanOptions options{.allow = {"own.*", "python_source:*.py"}, .max_bytes = max_bytes};
  const auto bundle = Bundle::parse(input);
  const std::vector<ScanReport> reports =
      bundle ? scan(bundle->unpack(), options) : std::vector{scan(source_of(input), options)};
  for (const ScanReport& report : reports) {
    require(report.verdict() != Verdict::not_examined || !report.not_examined.empty(),
            "a file has neither a verdict nor a reason for having none");
  }
}

/// A plain file is opened as each of `formats`, and a bundle as whatever it seems to be.
void open_as(std::string_view input, std::initializer_list<std::string_view> formats,
             bool has_pickles = false) {
  if (const auto bundle = Bundle::parse(input)) {
    const fs::path path = bundle->unpack();
    attempt([&] {
      const Model model = open_model(path, options_for(""));
      read_in_both_layouts(model);
      if (*formats.begin() == "safetensors") read_shares(model.checkpoint, *bundle);
    });
    if (has_pickles) attempt([&] { scan(path); });
    return;
  }
  const auto source = source_of(input);
  if (input.size() % 8 == 0) attempt([&] { find_format(source, ""); });
  for (const std::string_view format : formats) {
    attempt([&] { read_in_both_layouts(open_model(source, options_for(format))); });
    if (const auto find_code = format_named(format).find_code)
      search_for_code(*source, [&](Findings& found) { find_code(source, found); });
  }
  if (has_pickles) attempt([&] { scan(source); });
}

void open_text(std::string_view input) {
  open_as(input, {"text"});
  OpenOptions options = options_for("text");
  const std::size_t choice = input.size();
  options.text = {",;\t "[choice % 4], choice / 4 % 2 == 0 ? '.' : ',', choice / 8 % 2 == 0,
                  choice / 16 % 2 == 0};
  attempt([&] { read_all(open_model(source_of(input), options).checkpoint); });
}

/// Whatever a pickle translates to must be a state that our own reader accepts.
void translate_pickle(std::string_view input) {
  attempt([&] {
    const SourcePtr source = source_of(input);
    const Model model =
        open_pickled_state({source, source, "pickle"}, {.max_bytes = max_bytes}).model;
    require(attempt([&] { const state::SavedState checked(model.checkpoint); }),
            "we wrote a structure that we cannot read");
    read_all(model.checkpoint);
  });
}

void export_gguf(std::string_view input) {
  const auto bundle = Bundle::parse(input);
  if (!bundle) return;
  const fs::path output = scratch_folder() / "out.gguf";
  const ConvertOptions options{.input = options_for(""),
                               .force = true,
                               .durable = false,
                               .quantize = input.size() % 2 == 0 ? "" : "Q4_K_M"};
  if (attempt([&] { convert(bundle->unpack(), output, options); }))
    require(attempt([&] { tensorkeep::open(output); }), "we wrote a GGUF file that we cannot open");
}

void open_remote(std::string_view input) {
  const auto bundle = Bundle::parse(input);
  if (!bundle || !is_url(bundle->what)) return;
  std::ofstream(scratch_folder() / "aws") << bundle->bytes_of("aws-config");
  serve(*bundle);
  attempt([&] {
    const Checkpoint checkpoint = tensorkeep::open(bundle->what, options_for("safetensors"));
    read_all(checkpoint);
    if (bundle->what.starts_with("s3://b/")) save(checkpoint, "s3://b/upload");
  });
}

void run(std::string_view target, std::string_view input) {
  if (target == "reference") return compare_with_reference(input);
  if (target == "export") return export_gguf(input);
  if (target == "state") return translate_pickle(input);
  if (target == "to_torch") return convert_structure(input);
  if (target == "remote") return open_remote(input);
  if (target == "text") return open_text(input);
  if (target == "code") return find_code_in(input);
  if (target == "scan") return scan_download(input);
  if (target == "numpy") return open_as(input, {"npy", "npz", "pickle"}, true);
  if (target == "torch" || target == "pt2") return open_as(input, {"torch"}, true);
  if (target == "joblib" || target == "paddle") {
    translate_pickle(input);
    return open_as(input, {"pickle", "paddle"}, true);
  }
  if (target == "archive") return open_as(input, {"archive"}, true);
  if (target == "ggml") return open_as(input, {"gguf", "ggml"});
  const auto names = format_names();
  require(std::ranges::count(names, target) == 1, "there is no such target");
  open_as(input, {target});
}

/// Nothing of the user's own settings, caches or credentials may be reached.
void isolate() {
  for (const char* variable :
       {"HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"})
    ::setenv(variable, (scratch_folder() / "none").c_str(), 1);
  ::setenv("AWS_CONFIG_FILE", (scratch_folder() / "aws").c_str(), 1);
  ::setenv("TENSORKEEP_RETRIES", "0", 1);
  // The stand-in answers for it, whatever the address.
  ::setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1", 1);
  for (const char* variable :
       {"AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "HF_HUB_OFFLINE",
        "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_EC2_METADATA_DISABLED"})
    ::unsetenv(variable);
  set_num_threads(1);
}

/// A small input can then reach each limit, and is refused quickly even under the sanitizers.
void lower_limits() {
  set_limit(Limit::header_bytes, 1'000'000);
  set_limit(Limit::pickle_steps, 100'000);
  set_limit(Limit::line_bytes, 4000);
}

std::string_view chosen_target;

}  // namespace
}  // namespace tensorkeep::fuzz

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  using namespace tensorkeep;
  for (const std::string_view argument : std::span(*arguments, *count)) {
    const std::string_view value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--target=")) fuzz::chosen_target = value;
    if (argument.starts_with("--with-listing=")) {
      const bool is_listed = fuzz::attempt(
          [&] { fmt::print("{}", fuzz::with_listing(read_text(*open_file(value)))); });
      std::exit(is_listed ? 0 : 1);
    }
  }
  fuzz::isolate();
  fuzz::lower_limits();
  return 0;
}

/// With no target, each input starts with a line that names its own.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorkeep;
  const std::string_view input = as_text(std::as_bytes(std::span(data, size)));
  if (!fuzz::chosen_target.empty()) {
    fuzz::run(fuzz::chosen_target, input);
  } else if (const std::size_t end = input.find('\n'); end != std::string_view::npos) {
    fuzz::run(input.substr(0, end), input.substr(end + 1));
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
