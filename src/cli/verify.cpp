#include <fmt/format.h>

#include "app/other_files.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/platform/paths.hpp"
#include "core/tensor/passing_sink.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/open.hpp"

namespace tensorkeep::cli {
namespace {

std::string_view word_on_checksums(const Model& model) {
  if (model.format != "safetensors") return "";
  if (std::ranges::all_of(model.files, &ModelFile::has_checksums)) return ", checksums match";
  return std::ranges::any_of(model.files, &ModelFile::has_checksums)
             ? ", some files have no checksums"
             : ", no checksums";
}

/// Subfolders with weights of their own, such as a dense layer of Sentence Transformers.
std::string verify_modules(const Model& model, OpenOptions options) {
  options.variant.clear();
  options.format.clear();
  const std::vector<std::string> paths = modules_of(model);
  for (const std::string& path : paths) {
    const Model module = open_module(model, path, options);
    warn_of_imports(path, module.unsafe_imports);
    read_through(module.checkpoint);
  }
  return paths.empty() ? "" : ", and " + count_of(paths.size(), "module");
}

int verify_one(const std::string& path, OpenOptions options) {
  // Whatever else it may be, it is not what its name promises to other programs.
  if (options.format.empty() && without_secrets(path).ends_with(".safetensors"))
    options.format = "safetensors";
  const Model model = open_model(platform::path_of(path), options);
  const Checkpoint& checkpoint = model.checkpoint;
  warn_of_imports(without_secrets(path), model.unsafe_imports);
  if (const auto& missing = history_of(model).input.missing_components; !missing.empty()) {
    throw make_error(ErrorCode::not_found,
                     "the pipeline lists the component {}, whose weights or files are missing. "
                     "Download them, or set it to [null, null] in model_index.json",
                     quote(missing.front()))
        .in_file(without_secrets(path));
  }
  warn_of_left_alone(model);
  const Stats stats = read_through(checkpoint);
  const std::string modules = verify_modules(model, options);
  print(fmt::format("{}: ok ({}, {}{}{})\n", printable(without_secrets(path)),
                    count_of(checkpoint.tensors.size(), "tensor"), format_bytes(stats.bytes),
                    word_on_checksums(model), modules));
  return exit_success;
}

}  // namespace

int verify(const VerifyArguments& arguments) {
  return for_each_file(arguments.files,
                       [&](const std::string& path) { return verify_one(path, arguments.input); });
}

}  // namespace tensorkeep::cli
