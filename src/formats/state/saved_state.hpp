#pragma once

#include <complex>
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

enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  complex,
  text,
  bytes,
  list,
  tuple,
  size,
  dict,
  ordered_dict,
  counter,
  ndarray,
  numpy_scalar,
  tensor,
  global,
  instance,
};

/// A tensor as torch sees it in memory. Numbers count elements, and for F4 pairs of them.
struct View {
  DType dtype = DType::u8;
  Shape shape;
  Shape strides;
  std::uint64_t offset = 0;
};

View row_major_view(const TensorType& type);

/// The fields of a `tensor` node. A NumPy array, a NumPy scalar and bytes have the first two.
struct TensorNode {
  /// The stored tensor whose memory `view` is of.
  std::string_view name;
  View view;
  /// Whether the value is not simply the stored tensor.
  bool is_view = false;
  std::optional<std::int64_t> object;
  bool is_parameter = false;
  bool requires_grad = false;
  bool has_weak_type = false;
  /// Each is empty if the node lacks it.
  std::string_view device, storage, prng;
};

struct Parsed;
class Value;

/// A list of nodes, or of pairs of nodes, each of which is read only when it is asked for.
template <class Item>
class Nodes {
 public:
  class Iterator {
   public:
    Item operator*() const;
    void operator++() { ++at_; }
    bool operator!=(const Iterator& other) const { return parsed_ != nullptr && at_ != other.at_; }

   private:
    friend Nodes;
    const Parsed* parsed_ = nullptr;
    simdjson::dom::array::iterator at_;
  };

  Nodes() = default;
  Nodes(const Parsed* parsed, const std::optional<Json>& list);

  Iterator begin() const { return begin_; }
  Iterator end() const { return end_; }
  /// Takes constant time. It is `most_counted` for any longer list.
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// Takes time in proportion to `position`. Past the end, it gives none.
  Item operator[](std::size_t position) const;
  std::vector<Item> all() const;

  static constexpr std::size_t most_counted = 0xFF'FFFF;

 private:
  Iterator begin_, end_;
  std::size_t size_ = 0;
};

/// A node of a `SavedState`, which must outlive it. A `same` node reads as its instance. What a
/// node lacks reads as none, or as empty. Through `same` nodes, a walk can go on without end,
/// and can meet one large instance many times. So a mere look at a node uses the `each_` methods,
/// as those that return a vector copy the whole list.
class Value {
 public:
  Value() = default;

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::none; }
  /// The value of a boolean, or of an integer that fits.
  std::optional<std::int64_t> integer() const;
  /// Any integer, in hexadecimal, after a minus sign if it has one.
  std::string hexadecimal() const;
  std::optional<double> real() const;
  std::optional<std::complex<double>> complex() const;
  /// UTF-8, in which a surrogate takes three bytes.
  std::optional<std::string_view> text() const;
  /// For an instance or a global, such as "torch.distributed.tensor:DTensor".
  std::string_view name() const;

  /// Of a list, a tuple, a size or an instance.
  std::vector<Value> items() const;
  /// Of any kind of dict, and of an instance.
  std::vector<std::pair<Value, Value>> pairs() const;
  Nodes<Value> each_item() const;
  Nodes<std::pair<Value, Value>> each_pair() const;
  /// The value under this text among `pairs`. A large dict is indexed at the first search.
  Value operator[](std::string_view key) const;

  /// A state dict's `_metadata`.
  std::optional<Value> metadata() const;

  std::optional<std::int64_t> id() const;
  /// Whether an instance is made by `__new__` alone.
  bool is_new() const;
  std::vector<Value> arguments() const;
  std::vector<std::string_view> argument_names() const;
  std::vector<std::pair<Value, Value>> keywords() const;
  Nodes<Value> each_argument() const { return {parsed_, field("args")}; }
  Nodes<Value> each_argument_name() const { return {parsed_, field("names")}; }
  Nodes<std::pair<Value, Value>> each_keyword() const { return {parsed_, field("keywords")}; }
  /// The tensor that an instance is.
  Value data() const;
  bool has_state() const;
  Value state() const;
  /// From an instance's dict of attributes, its slots or its named arguments.
  Value attribute(std::string_view name) const;

  /// The values of a tensor, a view, a tensor with a class, a NumPy array or scalar, or bytes.
  std::optional<Tensor> tensor() const;
  std::optional<TensorNode> tensor_node() const;

 private:
  friend class SavedState;
  template <class Item>
  friend class Nodes;
  Value(const Parsed& parsed, Json node);

  std::optional<Json> field(std::string_view name) const;
  std::optional<Json> pairs_node() const;
  /// Searches a list of pairs, or a list of names that has `values` beside it.
  Value find(std::string_view key, const std::optional<Json>& list,
             const std::optional<Json>& values = {}) const;

  const Parsed* parsed_ = nullptr;
  Json node_;
  /// The field that gives the node its kind, or the node itself if it is no object.
  Json content_;
  Kind kind_ = Kind::none;
};

class SavedState {
 public:
  /// Throws unless `is_saved_state`, for a newer version, and for a malformed structure. All of it
  /// is checked here, so that nothing checks again.
  explicit SavedState(Checkpoint checkpoint);

  Value root() const;
  const Checkpoint& checkpoint() const;
  /// The bytes of a stored tensor that a node names, in the order that its strides give them.
  Tensor memory_of(std::string_view name) const;
  /// The stored tensors that no node names, other than one that holds the structure.
  std::vector<std::string> unnamed_tensors() const;
  /// The tensor that holds a long structure; empty if there is none.
  std::string_view structure_tensor() const;

 private:
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace tensorkeep::state
