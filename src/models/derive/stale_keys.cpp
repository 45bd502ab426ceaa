#include "models/derive/stale_keys.hpp"

namespace tensorkeep {
namespace {

constexpr Words hash_keys = "sshs_model_hash sshs_legacy_hash";
constexpr Words structure_keys = "tensorkeep.state tensorkeep.state.version";
constexpr Words piece_keys = "tensorkeep.pieces.id DCP_SHARDING_INFO";
constexpr Words type_keys = "modelspec.data_format general.file_type";

template <class Test>
void remove_keys(Checkpoint& checkpoint, const Test& is_stale, const char* reason) {
  if (!checkpoint.metadata) return;
  std::erase_if(*checkpoint.metadata, [&](const auto& pair) {
    if (!is_stale(pair.first)) return false;
    checkpoint.skipped.push_back({pair.first, reason});
    return true;
  });
}

}  // namespace

void remove_listed(Checkpoint& checkpoint, Words keys, const char* reason) {
  remove_keys(checkpoint, [&](const std::string& key) { return keys.has_end_of(key); }, reason);
}

void remove_hashes(Checkpoint& checkpoint) {
  const auto is_hash = [](const std::string& key) {
    return key.find("modelspec.hash_") != std::string::npos || hash_keys.has_end_of(key);
  };
  remove_keys(checkpoint, is_hash, "it is a hash of the input's bytes, which the output lacks");
}

void remove_stale_keys(Checkpoint& checkpoint, bool has_other_types) {
  remove_hashes(checkpoint);
  remove_listed(checkpoint, structure_keys,
                "the structure for `load_state` no longer fits the tensors");
  remove_listed(checkpoint, piece_keys, "the file is no longer a piece of the same checkpoint");
  if (has_other_types) remove_listed(checkpoint, type_keys, "it names the input's type");
}

}  // namespace tensorkeep
