#include "app/side_files.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "app/model_folder.hpp"
#include "core/base/arithmetic.hpp"
#include "core/io/output_folder.hpp"
#include "core/io/read_text.hpp"
#include "models/plans/manifest.hpp"
#include "models/schemes/recognise.hpp"

namespace tensorkeep {
namespace {

bool is_other_weights(std::string_view name) {
  constexpr auto endings = std::to_array<std::string_view>({".onnx_data", ".ot", ".distcp"});
  return is_weights_name(name) || is_foreign_weights_name(name) ||
         std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

}  // namespace

SideFiles::SideFiles(const Location& folder, const std::vector<std::string>& weight_files,
                     ConfigChange change, std::vector<Skipped>& skipped)
    : folder_(folder_at(folder)), change_(std::move(change)) {
  if (!folder_->lists_everything())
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

SideFiles SideFiles::config_of(const Location& folder, ConfigChange change) {
  SideFiles files;
  if (is_file(folder / config_name)) files.names_ = {config_name};
  files.folder_ = folder_at(folder);
  files.change_ = std::move(change);
  return files;
}

void SideFiles::stage(const std::shared_ptr<OutputFolder>& target) {
  for (const std::string& name : names_) {
    auto source = folder_->open(name);
    if (name == config_name && change_.is_any() && source->size() <= 64 * mib) {
      source = memory_source(Bytes::of(
          with_file(source->name(), [&] { return change_.applied_to(read_text(*source)); })));
    }
    staged_.push_back(stage_copy(std::move(source), target, name));
  }
}

void SideFiles::commit() {
  for (Staged& copy : staged_) copy.commit();
}

}  // namespace tensorkeep
