#include <algorithm>
#include <optional>

#include "app/destination.hpp"
#include "app/gguf_files.hpp"
#include "app/gguf_fit.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/shard_names.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/key_types.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {
namespace {

constexpr std::string_view gguf_ending = ".gguf";

struct GgufOutput {
  Location file;
  FilePlan plan;
};

bool is_pipe_or_device(const Location& file) {
  return file.is_local() && !is_file(file) && !is_folder(file) && !identity_of(file).empty();
}

std::string gguf_stem(const Location& file) {
  const std::string leaf = file.leaf();
  return leaf.substr(0, leaf.size() - gguf_ending.size());
}

/// Throws if the file is one of the model's, or is there and may not be replaced.
void check_replaceable(const Model& model, const Location& file, const SaveModelOptions& options) {
  for (const ModelFile& each : model.files) {
    if (!is_same_place(each.name, file)) continue;
    throw Error(ErrorCode::invalid_argument,
                "it is the input, which would be lost. Choose another output")
        .in_file(file.text());
  }
  if (!options.force) refuse_existing(file);
}

/// What an earlier save to `file` left, whole or in any number of parts.
std::vector<Location> older_gguf_files(const Location& file) {
  std::vector<Location> found;
  if (is_file(file)) found.push_back(file);
  const Location parent = file.parent();
  if (parent.is_local() && !parent.empty() && !is_folder(parent)) return found;
  const std::string stem = gguf_stem(file);
  constexpr std::string_view numbers = "-00001-of-00002";
  for (const FolderEntry& entry : folder_at(parent.empty() ? "." : parent)->list()) {
    const bool is_part = !entry.is_folder && entry.name.starts_with(stem + "-") &&
                         shard_stem(entry.name) == stem && entry.name.ends_with(gguf_ending) &&
                         entry.name.size() == file.leaf().size() + numbers.size();
    if (is_part) found.push_back(parent / entry.name);
  }
  return found;
}

std::vector<Staged> stage_gguf_files(const std::vector<GgufOutput>& outputs,
                                     const SaveModelOptions& options) {
  std::uint64_t total = 0;
  for (const GgufOutput& output : outputs) total += output.plan.size;
  std::vector<Staged> staged;
  staged.reserve(outputs.size());
  std::uint64_t before = 0;
  for (const GgufOutput& output : outputs) {
    TransferOptions transfer = options.transfer;
    if (transfer.progress && outputs.size() > 1) {
      transfer.progress = [&options, before, total](std::uint64_t done, std::uint64_t /*own*/) {
        options.transfer.progress(std::min(before + done, total), total);
      };
    }
    staged.push_back(stage_file(output.plan, output.file, {options.durable, transfer}));
    before += output.plan.size;
  }
  return staged;
}

/// A model loads only through its first file. So that goes first, and comes last, and an
/// interruption never leaves old and new parts that would load together.
void commit_gguf_files(const std::vector<GgufOutput>& outputs, std::vector<Staged>& staged,
                       const std::vector<Location>& older, bool is_split) {
  const Store& store = store_for(outputs.front().file);
  std::optional<InterruptionScope> uninterrupted;
  if (outputs.size() > 1) uninterrupted.emplace(nullptr);
  if (is_split && is_file(outputs.front().file)) store.remove(outputs.front().file);
  std::vector<Location> added;
  try {
    for (std::size_t index = staged.size(); index-- > 0;) {
      const bool is_new = index > 0 && !is_file(outputs[index].file);
      staged[index].commit();
      if (is_new) added.push_back(outputs[index].file);
    }
  } catch (const Error&) {
    for (const Location& file : added) store.remove(file);
    throw;
  }
  for (const Location& file : older) {
    if (std::ranges::count(outputs, file.leaf(),
                           [](const GgufOutput& each) { return each.file.leaf(); }) == 0)
      store.remove(file);
  }
}

}  // namespace

Stats save_as_gguf(const Model& exported, const Location& file, const SaveModelOptions& options,
                   Report& report) {
  const History& history = history_of(exported);
  gguf::Header keys = *history.gguf;
  for (const auto& [key, value] : options.metadata)
    set_typed_key(keys, key, value, report.left_alone);
  check_gguf_keys(exported, keys, options.metadata, report);

  const GgufFiles parts(exported, std::move(keys), options.max_shard_bytes);
  const bool is_split = parts.count() > 1;
  std::vector<GgufOutput> outputs;
  for (std::size_t part = 0; part < parts.count(); ++part) {
    const std::string name =
        fmt::format("{}-{:05}-of-{:05}.gguf", gguf_stem(file), part + 1, parts.count());
    outputs.push_back({is_split ? file.parent() / name : file, parts.plan(part)});
  }
  std::optional<GgufFiles> projector;
  if (history.projector) {
    projector.emplace(*history.projector, *history_of(*history.projector).gguf, std::nullopt);
    outputs.push_back({file.parent() / ("mmproj-" + file.leaf()), projector->plan(0)});
  }

  const auto older = options.max_shard_bytes ? older_gguf_files(file) : std::vector<Location>();
  for (const Location& each : older) check_replaceable(exported, each, options);
  for (const GgufOutput& output : outputs) {
    check_replaceable(exported, output.file, options);
    if (outputs.size() > 1) report.written.push_back(output.file.leaf());
  }
  if (options.dry_run) return {};

  std::vector<Staged> staged = stage_gguf_files(outputs, options);
  commit_gguf_files(outputs, staged, older, is_split);
  Stats stats = staged.front().stats();
  for (const Staged& each : std::span(staged).subspan(1)) stats.bytes += each.stats().bytes;
  return stats;
}

bool is_gguf_name(const Location& file) { return lower_case(file.extension()) == gguf_ending; }

bool takes_projector(const Location& file) {
  return is_gguf_name(file) && !is_pipe_or_device(file);
}

void check_gguf_output(const Model& model, const Location& file, const SaveModelOptions& options) {
  if (options.checksum)
    fail(ErrorCode::invalid_argument, "only safetensors files can have checksums. Use `hash`");
  if (options.max_shard_bytes && is_pipe_or_device(file))
    fail(ErrorCode::invalid_argument,
         "a pipe or a device cannot hold several files. Leave out --max-shard-size");
  check_replaceable(model, file, options);
}

}  // namespace tensorkeep
