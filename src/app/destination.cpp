#include "app/destination.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/io/output_folder.hpp"
#include "core/safetensors/shard_names.hpp"
#include "models/plans/manifest.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/shards.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

/// The folder that the input is, or is the index of.
std::optional<Location> folder_of(const Location& input) {
  if (is_folder(input)) return input;
  if (is_index_name(input.leaf())) return input.parent();
  return std::nullopt;
}

}  // namespace

void refuse_existing(const Location& path) {
  if (!is_file(path)) return;
  throw Error(ErrorCode::invalid_argument,
              "it exists. Choose another output, or replace it with --force")
      .in_file(path.text());
}

Destination::Destination(const Location& input, const Model& model, std::uint64_t bytes,
                         Location output, const ConvertOptions& options, const ConfigChange& change,
                         std::vector<Skipped>& skipped)
    : output_(std::move(output)), options_(options) {
  const bool is_quantizing = !change.quantization.empty();
  const auto folder = is_quantizing ? path_around(input) : folder_of(input);
  is_folder_ = tensorkeep::is_folder(output_) || output_.leaf().empty() ||
               (output_.extension() != ".safetensors" && (folder || options.max_shard_bytes));
  check_name();
  if (is_folder_) output_ = resolved_as_folder(output_);
  if (is_quantizing && !is_folder_) {
    throw Error(ErrorCode::invalid_argument,
                "quantized weights need their config, so name a folder")
        .in_file(output_.text());
  }
  if (change.is_about_quantization() && is_same_place(path_around(input), output_)) {
    throw Error(ErrorCode::invalid_argument,
                "it holds the input, whose weights and config cannot be replaced at once. Choose "
                "another folder")
        .in_file(output_.text());
  }

  std::vector<std::string> weight_files;
  weight_files.reserve(model.files.size());
  for (const ModelFile& file : model.files) weight_files.push_back(fs::path(file.name).filename());
  for (const std::string stem :
       {"diffusion_pytorch_model", "adapter_model", "pytorch_lora_weights"}) {
    const bool is_one_file = bytes <= options.max_shard_bytes.value_or(bytes);
    if (is_one_file && weight_files.front().starts_with(stem))
      special_name_ = stem + ".safetensors";
  }
  if (is_folder_ && folder && !format_named(model.format).owns_folder &&
      !is_same_place(*folder, output_)) {
    side_files_ = SideFiles(*folder, weight_files, change, skipped);
  } else if (is_folder_ && folder && options.dtype && options.force) {
    side_files_ = SideFiles::config_of(*folder, change);
  }
  const Location parent = is_folder_ ? output_ : output_.parent();
  const bool is_piece =
      model.files.size() > 1 && std::ranges::any_of(model.files, [&](const ModelFile& file) {
        return is_same_place(file.name, output_);
      });
  if (is_piece ||
      ((is_folder_ || output_.leaf() == single_file_name) && is_file(parent / manifest_name))) {
    throw Error(ErrorCode::invalid_argument,
                "writing there would break the model that is in its folder. Choose another output")
        .in_file(output_.text());
  }
  const bool is_one_shard = !folder && shard_stem(input.leaf());
  if (is_folder_ && is_one_shard && is_same_place(input.parent(), output_)) {
    throw Error(ErrorCode::invalid_argument,
                "it is one shard, and would replace its whole model. Convert the folder")
        .in_file(input.text());
  }
  check_free();
}

void Destination::check_name() const {
  if (output_.empty()) fail(ErrorCode::invalid_argument, "the output needs a name");
  if (is_folder_) return;
  constexpr auto foreign = std::to_array<std::string_view>(
      {".pt", ".pth", ".bin", ".ckpt", ".pkl", ".npy", ".npz", ".onnx", ".h5", ".json"});
  if (options_.max_shard_bytes) {
    throw Error(ErrorCode::invalid_argument, "shards go into a folder. Name one, not a file")
        .in_file(output_.text());
  }
  if (std::ranges::find(foreign, output_.extension()) != foreign.end()) {
    throw Error(ErrorCode::invalid_argument,
                "the output is safetensors, and this names another format. End it in .safetensors")
        .in_file(output_.text());
  }
}

void Destination::check_free() const {
  if (options_.force) return;
  std::vector<Location> paths{output_};
  if (is_folder_ && special_name_.empty()) {
    paths.insert(paths.end(), {output_ / single_file_name, output_ / index_file_name});
  } else if (is_folder_) {
    paths.push_back(output_ / special_name_);
  }
  // Readers would take the new file for the folder's model.
  if (output_.leaf() == single_file_name) paths.push_back(output_.parent() / index_file_name);
  for (const std::string& name : side_files_.names()) paths.push_back(output_ / name);
  // Shards with no index may be all that is left of a model, and a save would remove them.
  if (is_folder_ && special_name_.empty() && tensorkeep::is_folder(output_)) {
    for (const std::string& name : names_of(folder_at(output_)->list())) {
      if (shard_stem(name) == "model" && name.ends_with(".safetensors"))
        paths.push_back(output_ / name);
    }
  }
  for (const Location& path : paths) refuse_existing(path);
}

Staged Destination::stage_weights(const Checkpoint& checkpoint,
                                  const std::shared_ptr<OutputFolder>& folder) const {
  if (!folder) return stage_file(checkpoint, output_, {options_.durable, options_.transfer});
  if (special_name_.empty()) {
    const std::uint64_t limit = options_.max_shard_bytes.value_or(ShardOptions().max_shard_bytes);
    return stage_shards(checkpoint, folder, {limit, options_.durable, options_.transfer});
  }
  return with_file(output_.text(), [&] {
    return stage_file(plan_file(checkpoint), folder, special_name_, options_.transfer);
  });
}

Stats Destination::write(const Checkpoint& checkpoint) {
  const auto on_wait = [progress = options_.transfer.progress] {
    if (progress) progress(0, 0);
  };
  const auto folder =
      is_folder_ ? create_output_folder(output_, {.durable = options_.durable, .on_wait = on_wait})
                 : nullptr;
  Staged weights = stage_weights(checkpoint, folder);
  {
    const std::uint64_t bytes = weights.stats().bytes;
    const InterruptionScope cancellable([&] {
      if (options_.transfer.progress) options_.transfer.progress(bytes, bytes);
    });
    check_free();
    side_files_.stage(folder);
  }
  const InterruptionScope uninterrupted(nullptr);
  weights.commit();
  side_files_.commit();
  return weights.stats();
}

}  // namespace tensorkeep
