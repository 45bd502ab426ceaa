#include "core/safetensors/shard_set.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/random.hpp"
#include "core/safetensors/shard_names.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {
namespace {

constexpr std::string_view final_stem = "model";
constexpr std::string_view interim_prefix = "model-set";
constexpr std::size_t interim_digits = 8;

std::string interim_stem() {
  return fmt::format("{}{:0{}x}", interim_prefix, static_cast<std::uint32_t>(random_bits()),
                     interim_digits);
}

bool is_our_shard(std::string_view name) {
  const auto stem = shard_stem(name);
  if (!stem || name.substr(name.find('.')) != ".safetensors") return false;
  return *stem == final_stem || (stem->starts_with(interim_prefix) &&
                                 stem->size() == interim_prefix.size() + interim_digits);
}

}  // namespace

ShardSet::ShardSet(const std::filesystem::path& folder, const std::vector<Checkpoint>& shards,
                   FileOutputOptions options)
    : folder_(create_output_folder(folder, std::move(options))),
      shards_(shards),
      old_names_(indexed_shards().value_or(std::set<std::string>())),
      final_names_(names_with_stem(final_stem)),
      first_names_(final_names_),
      replaces_other_form_(folder_->has(shards.size() == 1 ? index_file_name : single_file_name)) {
  const auto taken = [&](const std::string& name) {
    return old_names_.contains(name) || folder_->has(name);
  };
  while (shards.size() > 1 && std::ranges::any_of(first_names_, taken)) {
    first_names_ = names_with_stem(interim_stem());
  }
  // A private model stays private, though its files' names change.
  std::string old_file = old_names_.empty() ? single_file_name : *old_names_.begin();
  if (!folder_->has(old_file)) old_file = index_file_name;
  for (std::size_t position = 0; position < shards.size(); ++position) {
    const std::string& name = final_names_[position];
    const std::string& like = folder_->is_exclusive() && folder_->has(name) ? name : old_file;
    outputs_.push_back(shards.size() == 1 ? folder_->create(name, like)
                                          : folder_->create_new(first_names_[position], like));
  }
}

std::vector<std::string> ShardSet::names_with_stem(std::string_view stem) const {
  if (shards_.size() == 1) return {single_file_name};
  std::vector<std::string> names;
  names.reserve(shards_.size());
  while (names.size() < shards_.size())
    names.push_back(shard_name(stem, names.size(), shards_.size()));
  return names;
}

std::optional<std::set<std::string>> ShardSet::indexed_shards(const std::string& index) const {
  try {
    const auto names = read_shard_index(*folder_->files().open(index)).shards();
    return std::set(names.begin(), names.end());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io || error.code() == ErrorCode::unavailable ||
        error.code() == ErrorCode::cancelled)
      return std::nullopt;
    return std::set<std::string>();
  }
}

void ShardSet::write_index(const std::vector<std::string>& names) const {
  ShardIndex index;
  std::uint64_t total_bytes = 0;
  for (std::size_t position = 0; position < shards_.size(); ++position) {
    for (const auto& [name, tensor] : shards_[position].tensors) {
      index.weight_map.emplace(name, names[position]);
      total_bytes += tensor.bytes();
    }
  }
  folder_->write(index_file_name, shard_index_json(index, total_bytes));
}

void ShardSet::commit() {
  // Readers take the single file if both it and an index are there.
  if (shards_.size() == 1) {
    outputs_.front()->commit();
    if (replaces_other_form_) folder_->remove(index_file_name);
  } else {
    publish();
    if (replaces_other_form_) folder_->remove(single_file_name);
    if (first_names_ != final_names_ && folder_->is_exclusive()) try_final_names();
  }
  folder_->flush();
  remove_unused_shards();
}

void ShardSet::publish() {
  std::size_t committed = 0;
  try {
    for (; committed < outputs_.size(); ++committed) outputs_[committed]->commit();
    write_index(first_names_);
  } catch (...) {
    outputs_.clear();  // frees descriptors, whose lack may be the fault
    // The index may be in place even though writing it failed.
    const auto live = indexed_shards();
    // Without a lock, the other names may be another save's.
    const std::size_t own = folder_->is_exclusive() ? first_names_.size() : committed;
    for (const std::string& name : std::span(first_names_).first(own)) {
      if (live && !live->contains(name)) folder_->try_remove(name);
    }
    throw;
  }
}

// The new model is live by now, and stays whole under its first names if this fails.
void ShardSet::try_final_names() const {
  for (std::size_t position = 0; position < shards_.size(); ++position) {
    const std::string& name = final_names_[position];
    if (!folder_->try_remove(name) || !folder_->try_link(first_names_[position], name)) return;
  }
  folder_->flush();
  write_index(final_names_);
}

void ShardSet::remove_unused_shards() const {
  auto live = indexed_shards();
  if (!live || (shards_.size() > 1 && live->empty())) return;
  const std::vector<std::string> names = names_of(folder_->files().list());
  for (const std::string& name : names) {
    if (name == index_file_name || !is_index_name(name)) continue;
    auto of_another_model = indexed_shards(name);
    if (!of_another_model) return;
    live->merge(*of_another_model);
  }
  for (const std::string& name : names) {
    const bool was_indexed = old_names_.contains(name) && name.ends_with(".safetensors");
    // Without a lock, a shard that no index lists may be about to be listed.
    const bool is_left_over = folder_->is_exclusive() && is_our_shard(name);
    if ((was_indexed || is_left_over) && !live->contains(name) && name != single_file_name) {
      folder_->try_remove(name);
    }
  }
}

}  // namespace tensorkeep
