#include "app/side_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <utility>

#include "app/model_folder.hpp"
#include "base/arithmetic.hpp"
#include "base/dtype_names.hpp"
#include "containers/cursor.hpp"
#include "io/atomic_output.hpp"
#include "io/output_folder.hpp"
#include "partition/manifest.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

bool is_other_weights(std::string_view name) {
  constexpr auto endings =
      std::to_array<std::string_view>({".h5", ".msgpack", ".onnx", ".onnx_data", ".gguf", ".ot",
                                       ".tflite", ".pb", ".mlmodel", ".distcp"});
  return is_weights_name(name) ||
         std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

/// Transformers loads a model in the dtype that its config names. The rest of the text stays as it
/// is.
std::string with_dtype(std::string json, DType dtype) {
  for (const std::string_view key : {R"("dtype")", R"("torch_dtype")"}) {
    for (std::size_t at = json.find(key); at != std::string::npos; at = json.find(key, at + 1)) {
      const std::size_t open = json.find_first_not_of(" \t\r\n:", at + key.size());
      if (open == std::string::npos || json[open] != '"') continue;
      const std::size_t length = json.find('"', open + 1) - open - 1;
      const auto old = from_framework_name(std::string_view(json).substr(open + 1, length));
      if (old && is_wide_float(*old)) json.replace(open + 1, length, framework_name(dtype));
    }
  }
  return json;
}

}  // namespace

SideFiles::SideFiles(fs::path folder, const std::vector<std::string>& weight_files,
                     std::optional<DType> dtype, std::vector<Skipped>& skipped)
    : folder_(std::move(folder)), dtype_(dtype) {
  for (const std::string& name : list_folder(folder_)) {
    if (name.starts_with('.') || name == manifest_name ||
        std::ranges::find(weight_files, name) != weight_files.end())
      continue;
    std::error_code ignored;
    if (!fs::is_regular_file(folder_ / name, ignored)) {
      skipped.push_back({name, "it is a folder, or no regular file, and is not copied"});
    } else if (is_other_weights(name)) {
      skipped.push_back({name, "it is another file of weights, or a pickle, and is not copied"});
    } else {
      names_.push_back(name);
    }
  }
}

SideFiles SideFiles::config_of(fs::path folder, DType dtype) {
  SideFiles files;
  std::error_code ignored;
  if (fs::is_regular_file(folder / "config.json", ignored)) files.names_ = {"config.json"};
  files.folder_ = std::move(folder);
  files.dtype_ = dtype;
  return files;
}

void SideFiles::stage(const fs::path& target, bool durable) {
  for (const std::string& name : names_) {
    auto source = open_file(folder_ / name);
    if (name == "config.json" && dtype_ && is_wide_float(*dtype_) && source->size() <= 64 * mib) {
      source = memory_source(Bytes::of(with_dtype(peek(*source, 0, source->size()), *dtype_)));
    }
    // A link at the target is replaced: it may lead into a cache, or to the input.
    SaveTarget place{.path = fs::absolute(target / name)};
    if (struct stat info{}; ::stat(place.path.c_str(), &info) == 0) place.existing = info;
    with_file((target / name).native(), [&] {
      Output& copy = *staged_.emplace_back(
          std::make_unique<AtomicOutput>(place, FileOutputOptions{.durable = durable}));
      copy.prepare(source->size());
      std::uint64_t offset = 0;
      source->scan({0, source->size()}, [&](std::span<const std::byte> piece) {
        copy.write(std::exchange(offset, offset + piece.size()), piece);
      });
    });
  }
}

void SideFiles::commit() {
  for (const auto& copy : staged_) copy->commit();
}

}  // namespace tensorkeep
