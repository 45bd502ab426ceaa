#include "app/side_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <utility>

#include "app/model_folder.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/url.hpp"
#include "core/io/atomic_output.hpp"
#include "core/io/output_folder.hpp"
#include "core/io/read_text.hpp"
#include "models/plans/manifest.hpp"
#include "models/schemes/recognise.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

bool is_other_weights(std::string_view name) {
  constexpr auto endings = std::to_array<std::string_view>({".onnx_data", ".ot", ".distcp"});
  return is_weights_name(name) || is_foreign_weights_name(name) ||
         std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

std::unique_ptr<Output> create_copy(const fs::path& path, bool durable) {
  if (is_url(path.native())) return create_output(path, {});
  // A link at the target is replaced: it may lead into a cache, or to the input.
  SaveTarget place{.path = fs::absolute(path)};
  if (struct stat info{}; ::stat(place.path.c_str(), &info) == 0) place.existing = info;
  return std::make_unique<AtomicOutput>(place, FileOutputOptions{.durable = durable});
}

}  // namespace

SideFiles::SideFiles(const fs::path& folder, const std::vector<std::string>& weight_files,
                     ConfigChange change, std::vector<Skipped>& skipped)
    : folder_(folder_at(folder)), change_(std::move(change)) {
  if (is_url(folder.native()) && Url(folder.native()).is_http())
    skipped.push_back(
        {"(other files)", "HTTP cannot list a folder, so only the usual ones are copied"});
  for (const auto& [name, size, is_folder, is_special] : folder_->list()) {
    if (name.starts_with('.') || name == manifest_name ||
        std::ranges::find(weight_files, name) != weight_files.end())
      continue;
    if (is_folder || is_special) {
      skipped.push_back({name, "it is a folder, or no regular file, and is not copied"});
    } else if (is_other_weights(name)) {
      skipped.push_back({name, "it is another file of weights, or a pickle, and is not copied"});
    } else if (change_.is_about_quantization() &&
               std::ranges::count(quantization_files, name) > 0) {
      skipped.push_back({name, "it describes the input's quantization, and is not copied"});
    } else {
      names_.push_back(name);
    }
  }
}

SideFiles SideFiles::config_of(const fs::path& folder, ConfigChange change) {
  SideFiles files;
  if (is_file(folder / config_name)) files.names_ = {config_name};
  files.folder_ = folder_at(folder);
  files.change_ = std::move(change);
  return files;
}

void SideFiles::stage(const fs::path& target, bool durable) {
  for (const std::string& name : names_) {
    auto source = folder_->open(name);
    if (name == config_name && change_.is_any() && source->size() <= 64 * mib) {
      source = memory_source(Bytes::of(
          with_file(source->name(), [&] { return change_.applied_to(read_text(*source)); })));
    }
    with_file((target / name).native(), [&] {
      Output& copy = *staged_.emplace_back(create_copy(target / name, durable));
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
