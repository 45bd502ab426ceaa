#include <algorithm>
#include <bit>
#include <string_view>

#include "capi/handles.hpp"
#include "capi/status.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

namespace {

using Entry = Metadata::value_type;

const Entry* entry_at(const tensorkeep_checkpoint* checkpoint, size_t index) {
  if (checkpoint == nullptr || index >= checkpoint->metadata.size()) return nullptr;
  return checkpoint->metadata[index];
}

/// Where `key` is, or would go.
auto place_of(const tensorkeep_checkpoint& checkpoint, std::string_view key) {
  return std::ranges::lower_bound(checkpoint.metadata, key, {}, [](const Entry* entry) {
    return std::string_view(entry->first);
  });
}

const Entry* entry_named(const tensorkeep_checkpoint* checkpoint, const char* key) {
  if (checkpoint == nullptr || key == nullptr) return nullptr;
  const auto place = place_of(*checkpoint, key);
  return place != checkpoint->metadata.end() && (*place)->first == key ? *place : nullptr;
}

const char* give_value(const Entry* entry, size_t* size) {
  return give_text(entry == nullptr ? nullptr : &entry->second, size);
}

}  // namespace

const char* tensorkeep_metadata_key(const tensorkeep_checkpoint* checkpoint, size_t index,
                                    size_t* size) {
  const Entry* entry = entry_at(checkpoint, index);
  return give_text(entry == nullptr ? nullptr : &entry->first, size);
}

const char* tensorkeep_metadata_value(const tensorkeep_checkpoint* checkpoint, size_t index,
                                      size_t* size) {
  return give_value(entry_at(checkpoint, index), size);
}

const char* tensorkeep_metadata_find(const tensorkeep_checkpoint* checkpoint, const char* key,
                                     size_t* size) {
  return give_value(entry_named(checkpoint, key), size);
}

tensorkeep_status tensorkeep_metadata_set(tensorkeep_checkpoint* checkpoint, const char* key,
                                          const char* value) {
  return guarded([&] {
    auto& metadata = required(checkpoint, "checkpoint")->value.metadata;
    required(key, "key");
    required(value, "value");
    // Reserved first, so that the map and its index cannot come to differ.
    auto& index = checkpoint->metadata;
    index.reserve(std::bit_ceil(index.size() + 1));
    if (!metadata) metadata.emplace();
    const auto [entry, is_new] = metadata->insert_or_assign(key, value);
    if (is_new) index.insert(place_of(*checkpoint, key), &*entry);
  });
}
