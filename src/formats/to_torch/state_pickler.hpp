#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "formats/to_torch/places.hpp"
#include "formats/to_torch/state_archive.hpp"
#include "formats/to_torch/torch_writer.hpp"

namespace tensorkeep::to_torch {

using state::Kind;
using state::Value;
using Pairs = std::vector<std::pair<Value, Value>>;

/// Walks a saved state, and pickles all but its instances and globals, which a subclass does.
class StatePickler {
 public:
  explicit StatePickler(const state::SavedState& state) : state_(state) {}
  StatePickler(const StatePickler&) = delete;
  StatePickler& operator=(const StatePickler&) = delete;
  virtual ~StatePickler() = default;

  StateArchive run();

 protected:
  virtual void add_instance(const Value& instance) = 0;
  virtual void add_global(std::string_view name) = 0;
  /// A NumPy array or scalar.
  virtual void add_numpy(const Value& value) = 0;
  /// One that is too long for torch's opcode.
  virtual void add_huge_integer(const Value& value) = 0;

  void add(const Value& value);
  /// Runs `work` inside a key's value, or at a position if the key is null.
  template <class Work>
  void within(const Value* key, std::size_t position, const Work& work) {
    places_.enter(key, position);
    work();
    places_.leave();
  }
  /// One after another, at their positions.
  void add_each(std::span<const Value> values);
  void add_list(std::span<const Value> values);
  void add_tuple(std::span<const Value> values);
  /// Sets them in the last value.
  void add_pairs(const Pairs& pairs);
  void add_dict(const Pairs& pairs);
  void add_set(std::span<const Value> members);
  void add_bytes(const Tensor& bytes);
  void add_bytes(std::string_view content);
  void add_complex(std::complex<double> number);

  /// A tensor or an array as a plain tensor, or as a Parameter.
  void add_tensor(const state::TensorNode& node);
  /// `dtype` is torch's name, and takes the place of the view's.
  void add_bytes_as_tensor(const Value& bytes, std::string_view dtype, const state::View& view);
  /// A tensor as a class, with attributes if `state` is not null.
  void add_tensor_as(const state::TensorNode& node, std::string_view kind, const Value* state);

  /// Whether the value is, or is inside, a key or a member of a set. Lists and dicts are then
  /// written as tuples, which can be hashed.
  bool is_key() const { return is_key_; }
  /// Lets `same` nodes refer to an instance that has been made and is still being filled.
  void remember(const Value& instance);
  [[noreturn]] void refuse(std::string_view cause) const;

  TorchWriter out_;
  Places places_;
  StateArchive result_;
  /// Keys that were objects may become equal. It is false where they stay objects.
  bool has_plain_keys_ = true;

 private:
  using Keys = std::set<std::string, std::less<>>;

  void add_node(const Value& value);
  void add_integer(const Value& value);
  void add_mapping(const Value& value);
  void add_key(const Value& key, Keys& earlier);
  void check_key_bytes() const;
  void add_shared(const Value& instance);
  void add_stored(const Value& value);
  TorchWriter::Memory memory_of(const state::TensorNode& node) const;

  const state::SavedState& state_;
  std::size_t depth_ = 0;
  bool is_key_ = false;
  /// The size of the earlier keys, and where this one starts.
  std::uint64_t key_bytes_ = 0;
  std::size_t key_start_ = 0;
  std::set<std::int64_t> open_instances_;
  // The numbers under which the pickle remembers them.
  std::map<std::int64_t, std::uint32_t> instances_;
  std::map<std::int64_t, std::uint32_t> tensors_;
  std::map<std::pair<Kind, std::string_view>, std::uint32_t> arrays_;
};

/// As people and `add_safe_globals` write it.
std::string dotted(std::string_view name);
/// Whether torch's own list has it, as a value.
bool is_torch_constant(std::string_view name);
/// Whether it is one of torch's functions that make a tensor from plain values.
bool is_tensor_maker(std::string_view name);
/// Whether it is either, or anything else that is in torch's own list.
bool is_allowed_by_torch(std::string_view name);

StateArchive with_plain_values(const state::SavedState& state);
StateArchive with_classes(const state::SavedState& state);

}  // namespace tensorkeep::to_torch
