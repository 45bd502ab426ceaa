#include "core/safetensors/staged.hpp"

#include <utility>

#include "core/base/fail.hpp"
#include "core/safetensors/repeating_progress.hpp"
#include "core/safetensors/write_plan.hpp"

namespace tensorkeep {

Staged::Staged(Stats stats, std::string name, std::function<void()> commit)
    : stats_(stats), name_(std::move(name)), commit_(std::move(commit)) {}

Staged::Staged(Stats stats, std::string name, std::unique_ptr<Output> output,
               std::shared_ptr<const void> context)
    : stats_(stats), name_(std::move(name)) {
  struct Held {
    std::shared_ptr<const void> context;
    /// Last, so that it ends first.
    std::unique_ptr<Output> output;
  };
  commit_ = [held = std::make_shared<Held>(Held{std::move(context), std::move(output)})] {
    held->output->commit();
  };
}

void Staged::commit() {
  with_file(name_, [&] {
    if (!commit_) fail(ErrorCode::invalid_argument, "this save has ended. Start a new one");
    std::exchange(commit_, nullptr)();
  });
}

Staged stage_file(FilePlan plan, const Store& store, const Location& file,
                  const SaveOptions& options) {
  const auto progress = std::make_shared<RepeatingProgress>(options.transfer);
  return with_file(file.text(), [&] {
    auto output = store.create(
        file, {.durable = options.durable, .whole_pages = true, .on_wait = progress->repeater()});
    const Stats stats = write_plan(std::move(plan), *output, progress->options());
    return Staged(stats, file.text(), std::move(output), progress);
  });
}

Staged stage_file(FilePlan plan, const std::shared_ptr<OutputFolder>& folder, std::string_view name,
                  const TransferOptions& options) {
  with_file(folder->location().text(), [&] { check_name_is_inside(name); });
  const Location file = folder->location() / name;
  return with_file(file.text(), [&] {
    const std::size_t start = name.rfind('/') + 1;
    const std::string leaf(name.substr(start));
    if (!is_entry_name(leaf))
      fail(ErrorCode::invalid_argument, "this is a folder. Name a file in it");
    const auto around = folder->subfolder(name.substr(0, start));
    auto output = around->create(leaf, leaf);
    const Stats stats = write_plan(std::move(plan), *output, options);
    return Staged(stats, file.text(), std::move(output), around);
  });
}

Staged stage_copy(std::shared_ptr<const Source> source, const std::shared_ptr<OutputFolder>& folder,
                  std::string_view name, const TransferOptions& options) {
  FilePlan plan{.size = source->size()};
  plan.placements.push_back({stored_tensor({DType::u8, {plan.size}}, std::move(source), 0)});
  return stage_file(std::move(plan), folder, name, options);
}

}  // namespace tensorkeep
