#include <algorithm>
#include <set>
#include <utility>

#include "app/config_fit.hpp"
#include "app/destination.hpp"
#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "app/weight_sets.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/io/output_folder.hpp"
#include "core/io/read_text.hpp"
#include "core/platform/random.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/history.hpp"
#include "models/plans/cuts.hpp"
#include "models/plans/manifest.hpp"
#include "models/schemes/marks.hpp"
#include "tensorkeep/ranks.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

std::vector<RankFile> list_files(const Partition& partition, const SplitOptions& options) {
  std::vector<RankFile> files;
  for (unsigned stage = 0; stage < options.stages; ++stage) {
    for (unsigned rank = 0; rank < options.world_size; ++rank) {
      const Checkpoint share = partition.share(rank, stage);
      RankFile file{fmt::format("rank-{:05}.safetensors", files.size()),
                    rank,
                    stage,
                    share.tensors.size(),
                    0,
                    partition.stretches(rank, stage)};
      for (const NamedTensor& entry : share.tensors) file.bytes += entry.tensor.bytes();
      files.push_back(std::move(file));
    }
  }
  return files;
}

constexpr const char* originals_name = "originals.safetensors";

/// The tensors that the ranks' files have only in another form, or not at all.
Checkpoint originals_of(const Partition& partition, const std::vector<RankFile>& files) {
  Checkpoint originals;
  for (std::size_t index = 0; index < partition.checkpoint().tensors.size(); ++index) {
    const bool is_held = std::ranges::any_of(files, [&](const RankFile& file) {
      const auto cut = partition.cut(index, file.rank, file.stage);
      return cut && !cut->is_rewritten;
    });
    const auto& [name, tensor] = partition.checkpoint().tensors[index];
    if (!is_held) originals.tensors.add(name, tensor);
  }
  return originals;
}

Manifest::Entry describe(const Partition& partition, std::size_t index,
                         const std::vector<RankFile>& files) {
  const auto& [name, tensor] = partition.checkpoint().tensors[index];
  Manifest::Entry entry{name, tensor.type()};
  std::set<Shape> listed;
  for (std::size_t file = 0; file < files.size(); ++file) {
    const auto cut = partition.cut(index, files[file].rank, files[file].stage);
    if (!cut) continue;
    entry.view = cut->view;
    const Shape& shape = cut->view.empty() ? tensor.shape() : cut->view;
    Shape within(shape.size());
    for (const Box& box : boxes_of(*cut, shape)) {
      if (element_count(box.size) > 0 && listed.insert(box.start).second) {
        entry.pieces.push_back({file,
                                name,
                                {within, box.size},
                                box.start,
                                cut->view.empty() ? Shape() : shape_of(*cut, shape)});
      }
      if (cut->dimension) within[*cut->dimension] += box.size[*cut->dimension];
    }
  }
  return entry;
}

Manifest describe(const Partition& partition, const std::vector<RankFile>& files,
                  const Checkpoint& originals) {
  Manifest manifest{
      fmt::format("{:016x}", platform::random_bits()), {}, partition.checkpoint().metadata};
  if (manifest.metadata && manifest.metadata->contains(checksums_key))
    manifest.metadata->at(checksums_key).clear();
  for (const RankFile& file : files) manifest.files.push_back(file.name);
  for (std::size_t index = 0; index < partition.checkpoint().tensors.size(); ++index) {
    const auto& [name, tensor] = partition.checkpoint().tensors[index];
    const Box box = Box::whole(tensor.shape());
    manifest.tensors.push_back(
        originals.tensors.find(name) == nullptr
            ? describe(partition, index, files)
            : Manifest::Entry{name, tensor.type(), {{files.size(), name, box, box.start}}});
  }
  if (!originals.tensors.empty()) manifest.files.emplace_back(originals_name);
  return manifest;
}

/// The files of the split or the save that the folder holds.
std::vector<std::string> earlier_files(const Location& folder) {
  const auto manifest = folder_at(folder)->open_if_there(manifest_name);
  return manifest ? read_manifest(*manifest).files : std::vector<std::string>();
}

void check_free(const Location& folder, const Model& model, const std::vector<std::string>& copies,
                const std::vector<RankFile>& files, bool force) {
  if (!is_folder(folder)) return;
  if (is_same_place(history_of(model).input.folder, folder)) {
    fail(ErrorCode::invalid_argument, "it holds the input. Choose another folder");
  }
  const std::vector<std::string> earlier = earlier_files(folder);
  if (!earlier.empty() && !can_replace_together(folder)) {
    fail(ErrorCode::invalid_argument,
         "it has a split, whose files S3 cannot replace at once. Choose another folder");
  }
  for (const std::string& name : names_of(folder_at(folder)->list())) {
    const bool is_replaced = name == manifest_name || std::ranges::count(earlier, name) > 0 ||
                             std::ranges::count(files, name, &RankFile::name) > 0 ||
                             std::ranges::count(copies, name) > 0;
    if (is_replaced && !force)
      fail(ErrorCode::invalid_argument,
           "it has a {}. Choose another folder, or replace it with --force", quote(name));
    if (!is_replaced && is_weights_name(name))
      fail(ErrorCode::invalid_argument, "it holds another model, {}. Choose another folder",
           quote(name));
  }
}

/// What goes beside the ranks' files.
struct Extras {
  std::shared_ptr<const Folder> folder;
  std::vector<std::string> copies;
  std::vector<WeightSet> modules;
};

void write_files(const Partition& partition, const std::vector<RankFile>& files,
                 const Extras& extras, const Location& path, const SplitOptions& options) {
  const Checkpoint originals = originals_of(partition, files);
  const Manifest manifest = describe(partition, files, originals);
  std::uint64_t total = 0;
  std::uint64_t before = 0;
  for (const RankFile& file : files) total += file.bytes;
  const auto progress = [&](std::uint64_t done, std::uint64_t /*of_this_file*/) {
    if (options.transfer.progress) options.transfer.progress(std::min(before + done, total), total);
  };

  const auto folder =
      create_output_folder(path, {.durable = options.durable, .on_wait = [&] { progress(0, 0); }});
  std::vector<Staged> outputs;
  const auto write = [&](const std::string& name, Checkpoint tensors) {
    // Not the model's metadata, which describes whole tensors.
    tensors.metadata = {{set_id_key, manifest.id}, {"format", "pt"}};
    // Without ComfyUI's list of formats, a rank's scales could be misread.
    if (manifest.metadata && manifest.metadata->contains(quant::layers_mark))
      tensors.metadata->emplace(quant::layers_mark, manifest.metadata->at(quant::layers_mark));
    if (options.checksum || has_checksums(manifest.metadata)) request_checksums(tensors.metadata);
    outputs.push_back(
        stage_file(plan_file(tensors), folder, name, {options.transfer.threads, progress}));
  };
  for (const RankFile& file : files) {
    write(file.name, partition.share(file.rank, file.stage));
    before += file.bytes;
  }
  if (!originals.tensors.empty()) write(originals_name, originals);
  for (const std::string& name : extras.copies)
    outputs.push_back(stage_copy(extras.folder->open(name), folder, name));
  for (const WeightSet& set : extras.modules) {
    ShardOptions sharding;
    sharding.durable = options.durable;
    sharding.stem = set.stem;
    outputs.push_back(stage_shards(set.checkpoint, folder->subfolder(set.subfolder), sharding));
  }
  const auto list = folder->stage(manifest_name, manifest_json(manifest));

  const std::vector<std::string> earlier = earlier_files(path);
  const InterruptionScope uninterrupted(nullptr);
  folder->remove(manifest_name);
  for (Staged& output : outputs) output.commit();
  list->commit();
  for (const std::string& name : names_of(folder->files().list())) {
    if (std::ranges::count(earlier, name) > 0 && std::ranges::count(manifest.files, name) == 0)
      folder->try_remove(name);
  }
}

Plan plan_to_split(const Model& model, const Location& input, const SplitOptions& options) {
  if (options.plan) return *options.plan;
  if (const auto packed = packed_builtin_plan(model)) return parse_plan(*packed);
  // An adapter may have changed the config, as one that unties the head does.
  const bool is_adapted = !options.input.adapters.empty() && model.folder;
  const auto config = is_adapted ? model.folder->open_if_there(config_name) : nullptr;
  return parse_plan(config ? builtin_plan(read_text(*config)) : builtin_plan_for(input));
}

}  // namespace

SplitReport split(const fs::path& from, const fs::path& to, const SplitOptions& options) {
  check_writable(to);
  const Location input = resolved(from);
  const Location folder = resolved_as_folder(to);
  OpenOptions checking = options.input;
  checking.verify = std::max(checking.verify, Verify::if_present);
  const Model model = open_model_at(input, checking);
  const Partition partition = with_file(input.text(), [&] {
    if (model.files.empty()) fail(ErrorCode::not_found, "it has no tensors");
    return Partition(model.checkpoint, plan_to_split(model, input, options), options.world_size,
                     options.stages);
  });
  std::vector<RankFile> files =
      with_file(input.text(), [&] { return list_files(partition, options); });

  Report report{.skipped = model.checkpoint.skipped, .left_alone = history_of(model).left_alone};
  OtherFiles others = other_files_of(model);
  std::ranges::move(others.skipped, std::back_inserter(report.skipped));
  const Extras extras{model.folder, others.names, module_sets(model, others.modules, {}, report)};
  with_file(folder.text(), [&] {
    check_free(folder, model, extras.copies, files, options.force);
    for (const std::string& name : options.force ? std::vector<std::string>() : extras.copies)
      refuse_existing(folder / name);
    if (model.components.empty() && std::ranges::count(extras.copies, config_name) == 0) {
      check_foreign_config(model.checkpoint, owns_config(model) ? model.folder.get() : nullptr,
                           *folder_at(folder), true, report);
    }
    if (!options.dry_run) write_files(partition, files, extras, folder, options);
  });
  for (Note& note : report.left_alone) {
    if (std::ranges::count(report.skipped, note.name, &Skipped::name) == 0)
      report.skipped.push_back({std::move(note.name), std::move(note.reason)});
  }
  return {std::move(files), std::move(report.skipped)};
}

}  // namespace tensorkeep
