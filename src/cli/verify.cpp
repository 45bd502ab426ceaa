#include <fmt/core.h>

#include "base/text.hpp"
#include "base/url.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep::cli {
namespace {

class DiscardingSink final : public Sink {
 public:
  SinkPlan begin(const Checkpoint& checkpoint) override {
    SinkPlan plan;
    std::uint64_t offset = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
      plan.placements.push_back({tensor, name, offset});
      offset += tensor.bytes();
    }
    return plan;
  }
};

int verify_one(const std::string& path, OpenOptions options) {
  // Whatever else it may be, it is not what its name promises to other programs.
  if (options.format.empty() && without_secrets(path).ends_with(".safetensors"))
    options.format = "safetensors";
  const Model model = open_model(path, options);
  const Checkpoint& checkpoint = model.checkpoint;
  warn_of_imports(without_secrets(path), model.unsafe_imports);
  DiscardingSink sink;
  const Stats stats = transfer(checkpoint, sink);
  print(fmt::format("{}: ok ({}, {})\n", printable(without_secrets(path)),
                    count_of(checkpoint.tensors.size(), "tensor"), format_bytes(stats.bytes)));
  return exit_success;
}

}  // namespace

int verify(const VerifyArguments& arguments) {
  int status = exit_success;
  for (const std::string& path : arguments.files) {
    if (report_errors([&] { return verify_one(path, arguments.input); }) != exit_success)
      status = exit_failure;
  }
  return status;
}

}  // namespace tensorkeep::cli
