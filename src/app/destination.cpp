#include "app/destination.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "app/model_folder.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/output_folder.hpp"
#include "partition/manifest.hpp"
#include "safetensors/shard_names.hpp"
#include "tensorkeep/safetensors.hpp"
#include "tensorkeep/shards.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

/// The folder that the input is, or is the index of.
std::optional<fs::path> folder_of(const fs::path& input) {
  std::error_code ignored;
  if (fs::is_directory(input, ignored)) return input;
  if (is_index_name(input.filename().native())) return input.parent_path() / ".";
  return std::nullopt;
}

}  // namespace

void refuse_existing(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return;
  throw Error(ErrorCode::invalid_argument,
              "it exists. Choose another output, or replace it with --force")
      .in_file(path.native());
}

Destination::Destination(const fs::path& input, const Model& model, std::uint64_t bytes,
                         fs::path output, const ConvertOptions& options, const ConfigChange& change,
                         std::vector<Skipped>& skipped)
    : output_(std::move(output)), options_(options) {
  check_path(output_);
  std::error_code ignored;
  const bool is_quantizing = !change.quantization.empty();
  const auto folder = is_quantizing ? path_around(input) / "." : folder_of(input);
  is_folder_ = fs::is_directory(output_, ignored) || !output_.has_filename() ||
               (output_.extension() != ".safetensors" && (folder || options.max_shard_bytes));
  check_name();
  if (is_quantizing && !is_folder_) {
    throw Error(ErrorCode::invalid_argument,
                "quantized weights need their config, so name a folder")
        .in_file(output_.native());
  }
  if (change.is_about_quantization() &&
      fs::equivalent(path_around(input) / ".", output_, ignored)) {
    throw Error(ErrorCode::invalid_argument,
                "it holds the input, whose weights and config cannot be replaced at once. Choose "
                "another folder")
        .in_file(output_.native());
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
  // The other files of these are the format's own, and mean nothing beside safetensors.
  const bool is_bare =
      model.format == "orbax" || model.format == "tensorflow" || model.format == "coreml";
  if (is_folder_ && folder && !is_bare && !fs::equivalent(*folder, output_, ignored)) {
    side_files_ = SideFiles(*folder, weight_files, change, skipped);
  } else if (is_folder_ && folder && options.dtype && options.force) {
    side_files_ = SideFiles::config_of(*folder, change);
  }
  const fs::path parent = is_folder_ ? output_ : fs::absolute(output_).parent_path();
  const bool is_piece =
      model.files.size() > 1 && std::ranges::any_of(model.files, [&](const ModelFile& file) {
        return fs::equivalent(file.name, output_, ignored);
      });
  if (is_piece || ((is_folder_ || output_.filename() == single_file_name) &&
                   fs::exists(parent / manifest_name, ignored))) {
    throw Error(ErrorCode::invalid_argument,
                "writing there would break the model that is in its folder. Choose another output")
        .in_file(output_.native());
  }
  const bool is_one_shard = !folder && shard_stem(input.filename().native());
  if (is_folder_ && is_one_shard &&
      fs::equivalent(fs::absolute(input).parent_path(), output_, ignored)) {
    throw Error(ErrorCode::invalid_argument,
                "it is one shard, and would replace its whole model. Convert the folder")
        .in_file(input.native());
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
        .in_file(output_.native());
  }
  if (std::ranges::find(foreign, output_.extension().native()) != foreign.end()) {
    throw Error(ErrorCode::invalid_argument,
                "the output is safetensors, and this names another format. End it in .safetensors")
        .in_file(output_.native());
  }
}

void Destination::check_free() const {
  if (options_.force) return;
  std::vector<fs::path> paths{output_};
  if (is_folder_ && special_name_.empty()) {
    paths.insert(paths.end(), {output_ / single_file_name, output_ / index_file_name});
  } else if (is_folder_) {
    paths.push_back(output_ / special_name_);
  }
  // Readers would take the new file for the folder's model.
  if (output_.filename() == single_file_name)
    paths.push_back(output_.parent_path() / index_file_name);
  for (const std::string& name : side_files_.names()) paths.push_back(output_ / name);
  std::error_code ignored;
  // Shards with no index may be all that is left of a model, and a save would remove them.
  if (is_folder_ && special_name_.empty() && fs::is_directory(output_, ignored)) {
    for (const std::string& name : list_folder(output_)) {
      if (shard_stem(name) == "model" && name.ends_with(".safetensors"))
        paths.push_back(output_ / name);
    }
  }
  for (const fs::path& path : paths) refuse_existing(path);
}

void Destination::write_weights(const Checkpoint& checkpoint,
                                const TransferOptions& transfer) const {
  if (!is_folder_) {
    save(checkpoint, output_, {options_.durable, transfer});
  } else if (special_name_.empty()) {
    const std::uint64_t limit = options_.max_shard_bytes.value_or(ShardOptions().max_shard_bytes);
    save_sharded(checkpoint, output_, {limit, options_.durable, transfer});
  } else {
    with_file(output_.native(), [&] {
      const OutputFolder folder(output_, {.durable = options_.durable, .whole_pages = true});
      save(checkpoint, *folder.create(special_name_, special_name_), transfer);
    });
  }
}

void Destination::write(const Checkpoint& checkpoint) {
  // The last report of progress comes when the weights are written, and before they are named.
  bool is_staged = false;
  const auto progress = [&](std::uint64_t done, std::uint64_t total) {
    if (total > 0 && done == total && !std::exchange(is_staged, true)) {
      check_free();
      side_files_.stage(output_, options_.durable);
    }
    if (options_.transfer.progress) options_.transfer.progress(done, total);
  };
  write_weights(checkpoint, {options_.transfer.threads, progress});
  with_file(output_.native(), [&] { side_files_.commit(); });
}

}  // namespace tensorkeep
