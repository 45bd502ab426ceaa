#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json/document.hpp"
#include "tensorkeep/checkpoint.hpp"

// Nested training state, as docs/state-format.md defines it.
namespace tensorkeep::state {

inline constexpr std::string_view structure_key = "tensorkeep.state";
inline constexpr std::string_view version_key = "tensorkeep.state.version";
inline constexpr unsigned newest_version = 2;
inline constexpr std::size_t max_depth = 64;
/// A longer structure is stored as a tensor.
inline constexpr std::size_t max_header_structure_bytes = 32'000'000;

bool is_saved_state(const Checkpoint& checkpoint);

struct Parsed;

/// A node of a `SavedState`, which must outlive it. A `same` node reads as its instance. What a
/// node lacks reads as none, or as empty, and a malformed one throws `corrupt`.
class Value {
 public:
  Value() = default;

  bool is_none() const;
  /// The value of an integer or a boolean.
  std::optional<std::int64_t> integer() const;
  std::optional<std::string_view> text() const;
  /// For an instance or a global, such as "torch.distributed.tensor:DTensor".
  std::string_view name() const;

  /// Of a list, a tuple or a size.
  std::vector<Value> items() const;
  /// Of any kind of dict, and of an instance.
  std::vector<std::pair<Value, Value>> pairs() const;
  /// The value under this text among `pairs`.
  Value operator[](std::string_view key) const;

  std::vector<Value> arguments() const;
  Value state() const;
  /// From an instance's dict of attributes, its slots or its named arguments.
  Value attribute(std::string_view name) const;

  /// The values of a tensor, a view, a tensor with a class, or a NumPy array or scalar.
  std::optional<Tensor> tensor() const;

 private:
  friend class SavedState;
  Value(const Parsed& parsed, Json node) : parsed_(&parsed), node_(node) {}

  const Parsed* parsed_ = nullptr;
  Json node_;
};

class SavedState {
 public:
  /// Throws unless `is_saved_state`, for a newer version, and for JSON that cannot be read.
  explicit SavedState(Checkpoint checkpoint);

  Value root() const;

 private:
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace tensorkeep::state
