#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "core/base/fail.hpp"
#include "formats/state/saved_state.hpp"

// What the parts of the reader of saved states share.
namespace tensorkeep::state {

/// A stored tensor that a node names.
struct Stored {
  Tensor tensor;
  /// As its nodes give them.
  std::optional<Shape> strides;
  /// Where its bytes lie in the order of its strides. Made for the first view.
  std::shared_ptr<const Source> memory = {};
  std::uint64_t memory_offset = 0;
};

struct Parsed {
  Checkpoint checkpoint;
  simdjson::dom::document document;
  Json root;
  std::string structure_tensor;
  std::map<std::string_view, Stored> stored;
  std::map<std::int64_t, Json> instances;
  /// The texts with surrogates, by the address of their digits.
  std::unordered_map<const char*, std::string> texts;
  /// The values of the large dicts that have been searched, by their lists of keys.
  mutable std::map<simdjson::dom::array::iterator, std::map<std::string_view, Value>> indexes;
  mutable std::mutex indexes_mutex;
};

template <class... Args>
[[noreturn]] void fail_malformed(fmt::format_string<Args...> format, Args&&... args) {
  fail_damaged("its saved state is malformed: {}",
               fmt::format(format, std::forward<Args>(args)...));
}

/// Unlike `JsonDocument::find`, this gives a null too.
inline std::optional<Json> member(Json object, std::string_view key) {
  Json value;
  if (object[key].get(value) != simdjson::SUCCESS) return std::nullopt;
  return value;
}

/// The kind of a node, and the field that says so. A `same` node is an instance.
std::pair<Kind, simdjson::dom::key_value_pair> kind_of(simdjson::dom::object node);

/// Checks every node, and fills in the tables.
void check_structure(Parsed& parsed);

/// Checks a node that names a stored tensor, and enters that in the table.
void check_tensor_node(Parsed& parsed, Kind kind, Json node, std::string_view name);
/// `node` has passed that check.
TensorNode read_tensor_node(const Parsed& parsed, Json node, std::string_view name);
Tensor values_of(const Parsed& parsed, const TensorNode& node);
Tensor in_memory_order(const Stored& stored);
/// Whether two tensors are what `values_of` gives for one node, in this or another parse.
bool is_same_view(const Tensor& left, const Tensor& right);

}  // namespace tensorkeep::state
