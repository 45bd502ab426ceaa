#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "formats/containers/pickle/graph.hpp"
#include "tensorkeep/shape.hpp"

// Checked readings of the values that describe a tensor.
namespace tensorkeep::pickle {

[[noreturn]] void fail_field(std::string_view field);

/// The name of what an object was made with; empty for any other value.
inline std::string maker_of(Value value) { return value.callable().global_name(); }

/// What a small dict has under `key`; none if it lacks that.
Value entry_of(Value dict, std::string_view key);

std::uint64_t size_from(Value value, std::string_view field);
/// From a tuple, a list or a `torch.Size`.
Shape sizes_from(Value value, std::string_view field);

/// The bytes behind values, in any of the ways that protocols store them.
class ByteStrings {
 public:
  std::shared_ptr<const Source> of(Value value);

 private:
  std::map<Id, std::shared_ptr<const Source>> made_;
};

}  // namespace tensorkeep::pickle
