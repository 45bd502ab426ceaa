#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/tensor/passing_sink.hpp"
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

int verify_one(const std::string& path, OpenOptions options) {
  // Whatever else it may be, it is not what its name promises to other programs.
  if (options.format.empty() && without_secrets(path).ends_with(".safetensors"))
    options.format = "safetensors";
  const Model model = open_model(path, options);
  const Checkpoint& checkpoint = model.checkpoint;
  warn_of_imports(without_secrets(path), model.unsafe_imports);
  warn_of_left_alone(model);
  const Stats stats = read_through(checkpoint);
  print(fmt::format("{}: ok ({}, {}{})\n", printable(without_secrets(path)),
                    count_of(checkpoint.tensors.size(), "tensor"), format_bytes(stats.bytes),
                    word_on_checksums(model)));
  return exit_success;
}

}  // namespace

int verify(const VerifyArguments& arguments) {
  return for_each_file(arguments.files,
                       [&](const std::string& path) { return verify_one(path, arguments.input); });
}

}  // namespace tensorkeep::cli
