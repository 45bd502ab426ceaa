#include "core/safetensors/shard_set.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/platform/random.hpp"
#include "core/safetensors/shard_names.hpp"

namespace tensorkeep {
namespace {

constexpr std::string_view interim_mark = "-set";
constexpr std::size_t interim_digits = 8;

std::string interim_stem(std::string_view stem) {
  return fmt::format("{}{}{:0{}x}", stem, interim_mark,
                     static_cast<std::uint32_t>(platform::random_bits()), interim_digits);
}

bool is_interim_ending(std::string_view ending) {
  return ending.starts_with(interim_mark) &&
         ending.size() == interim_mark.size() + interim_digits &&
         ending.find_first_not_of("0123456789abcdef", interim_mark.size()) ==
             std::string_view::npos;
}

/// Readers would find two models in the folder, or take the wrong one.
void refuse_pieces(const OutputFolder& folder) {
  for (const char* name : {manifest_name, distributed_index_name}) {
    if (!folder.has(name) || !folder.files().list(name).empty()) continue;
    fail(ErrorCode::invalid_argument,
         "the folder holds a split or distributed checkpoint ({}), and cannot hold a second model. "
         "Choose another folder, or remove that checkpoint",
         name);
  }
}

}  // namespace

ShardSet::ShardSet(std::shared_ptr<OutputFolder> folder, std::string stem,
                   std::vector<Checkpoint> shards)
    : folder_(std::move(folder)),
      stem_(std::move(stem)),
      single_name_(single_file_name_for(stem_)),
      index_name_(index_file_name_for(stem_)),
      shards_(std::move(shards)),
      old_names_(indexed_shards(index_name_).value_or(std::set<std::string>())),
      final_names_(names_with_stem(stem_)),
      first_names_(final_names_),
      replaces_other_form_(folder_->has(shards_.size() == 1 ? index_name_ : single_name_)) {
  refuse_pieces(*folder_);
  const auto taken = [&](const std::string& name) {
    return old_names_.contains(name) || folder_->has(name);
  };
  while (shards_.size() > 1 && std::ranges::any_of(first_names_, taken)) {
    first_names_ = names_with_stem(interim_stem(stem_));
  }
  // A private model stays private, though its files' names change.
  std::string old_file = old_names_.empty() ? single_name_ : *old_names_.begin();
  if (!folder_->has(old_file)) old_file = index_name_;
  for (std::size_t position = 0; position < shards_.size(); ++position) {
    const std::string& name = final_names_[position];
    const std::string& like = folder_->is_exclusive() && folder_->has(name) ? name : old_file;
    outputs_.push_back(shards_.size() == 1 ? folder_->create(name, like)
                                           : folder_->create_new(first_names_[position], like));
  }
}

std::vector<std::string> ShardSet::names_with_stem(std::string_view stem) const {
  if (shards_.size() == 1) return {single_name_};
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

bool ShardSet::is_our_shard(std::string_view name) const {
  const auto stem = shard_stem(name);
  if (!stem || !stem->starts_with(stem_)) return false;
  // A variant may stand after the numbers, as in "model-00001-of-00002.fp16.safetensors".
  if (name.substr(name.find('.', stem->size())) != ".safetensors") return false;
  return *stem == stem_ || is_interim_ending(stem->substr(stem_.size()));
}

std::string ShardSet::index_json(const std::vector<std::string>& names) const {
  ShardIndex index;
  std::uint64_t total_bytes = 0;
  for (std::size_t position = 0; position < shards_.size(); ++position) {
    for (const auto& [name, tensor] : shards_[position].tensors) {
      index.weight_map.emplace(name, names[position]);
      total_bytes += tensor.bytes();
    }
  }
  return shard_index_json(index, total_bytes);
}

void ShardSet::stage_index() {
  if (shards_.size() > 1) index_ = folder_->stage(index_name_, index_json(first_names_));
}

void ShardSet::commit() {
  // Readers take the single file if both it and an index are there.
  if (shards_.size() == 1) {
    outputs_.front()->commit();
    if (replaces_other_form_) folder_->remove(index_name_);
  } else {
    publish();
    if (replaces_other_form_) folder_->remove(single_name_);
    if (first_names_ != final_names_ && folder_->is_exclusive()) try_final_names();
  }
  folder_->flush();
  remove_unused_shards();
}

void ShardSet::publish() {
  std::size_t committed = 0;
  try {
    for (; committed < outputs_.size(); ++committed) outputs_[committed]->commit();
    index_->commit();
  } catch (...) {
    outputs_.clear();  // frees descriptors, whose lack may be the fault
    index_.reset();
    // The index may be in place even though writing it failed.
    const auto live = indexed_shards(index_name_);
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
  folder_->write(index_name_, index_json(final_names_));
}

void ShardSet::remove_unused_shards() const {
  auto live = indexed_shards(index_name_);
  if (!live || (shards_.size() > 1 && live->empty())) return;
  const std::vector<std::string> names = names_of(folder_->files().list());
  for (const std::string& name : names) {
    if (name == index_name_ || !is_index_name(name)) continue;
    auto of_another_model = indexed_shards(name);
    if (!of_another_model) return;
    live->merge(*of_another_model);
  }
  for (const std::string& name : names) {
    const bool was_indexed = old_names_.contains(name) && name.ends_with(".safetensors");
    // Without a lock, a shard that no index lists may be about to be listed.
    const bool is_left_over = folder_->is_exclusive() && is_our_shard(name);
    // Where case is ignored, the new file may be listed under the old one's spelling.
    const bool is_new = lower_case(name) == lower_case(single_name_);
    if ((was_indexed || is_left_over) && !live->contains(name) && !is_new)
      folder_->try_remove(name);
  }
}

}  // namespace tensorkeep
