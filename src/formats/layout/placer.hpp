#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/report.hpp"

// How a format says where its tensors belong in PyTorch's modules.
namespace tensorkeep::layout {

/// One entry of PyTorch's state dict.
struct Placed {
  std::string name;
  Tensor tensor;
  /// The stored tensors that it is made of; none for a constant that only PyTorch needs.
  std::vector<std::string> sources;
};

/// Takes a format's decisions. Tensors go by the names that the format's importer gave them.
class Placer {
 public:
  /// `float_names` has the names that quantized weights take as floats, by those of their codes.
  Placer(TensorMap tensors, std::map<std::string, std::string> float_names);

  const TensorMap& tensors() const { return tensors_; }
  const std::map<std::string, std::string>& float_names() const { return float_names_; }

  /// Takes the entries of one module, or none of them if another tensor has one of their names.
  bool put(std::vector<Placed> entries);
  /// Gives the reason that a tensor stays as it is stored. A `put` overrules this.
  void leave(const std::string& stored, std::string reason);
  /// For what is no weight of the model. A `put` overrules this too.
  void drop(const std::string& stored, std::string reason);
  /// A warning, for what the weights alone cannot make right. Modules with one reason share one.
  void advise(const std::string& module, const std::string& reason);
  /// The same for a change that the report lists.
  void note(const std::string& module, const std::string& reason);

  bool is_placed(const std::string& stored) const { return placed_.contains(stored); }
  /// Null if no entry has that name.
  const Placed* entry(const std::string& name) const;
  /// In the order of the calls to `put`.
  const std::vector<std::vector<Placed>>& modules() const { return modules_; }
  const std::map<std::string, std::string>& left() const { return left_; }
  const std::map<std::string, std::string>& dropped() const { return dropped_; }
  std::vector<Note> advice() const { return grouped(advice_); }
  std::vector<Note> notes() const { return grouped(notes_); }

 private:
  using ByReason = std::map<std::string, std::set<std::string>>;
  static std::vector<Note> grouped(const ByReason& remarks);

  TensorMap tensors_;
  std::map<std::string, std::string> float_names_;
  /// The stored tensor that has each name, and keeps it unless it is placed.
  std::map<std::string, std::string> holders_;
  std::vector<std::vector<Placed>> modules_;
  std::map<std::string, std::pair<std::size_t, std::size_t>> positions_;
  std::set<std::string> placed_;
  std::map<std::string, std::string> left_;
  std::map<std::string, std::string> dropped_;
  ByReason advice_;
  ByReason notes_;
};

/// What a file says of its tensors' roles. Neither function runs until it is needed.
struct Roles {
  /// Empty for a format whose layouts are not known.
  std::function<void(Placer&)> place;
  /// The shapes, axes and other constants of a graph, with its text. It may be empty.
  std::function<std::set<std::string>(const TensorMap&)> constants = {};
};

/// `Roles`, with the tensors as the file was opened.
struct StoredRoles : Roles {
  TensorMap tensors;
};

inline constexpr const char* constant_reason = "a constant of the graph, which no module stores";
inline constexpr const char* training_reason =
    "training state that PyTorch cannot use; convert without --layout to keep it";

bool is_float(const Tensor& tensor);
/// Whether a constant of a graph is too small to be a weight: a scalar, or a few integers.
bool is_small_constant(const Tensor& tensor);
/// Takes no memory.
Tensor filled(const TensorType& type, float value);
/// Cuts the first dimension into equal blocks, and puts them in this order.
Tensor with_blocks_in_order(const Tensor& tensor, const std::vector<std::uint64_t>& order);
/// Joins floats along the first dimension, in a dtype that holds them all.
Tensor joined_rows(std::vector<Tensor> tensors);
/// One index of the first dimension, without that dimension.
Tensor row_of(const Tensor& tensor, std::uint64_t index);
Tensor flattened(const Tensor& tensor);

/// "a" and "b" are "a.b"; either may be empty.
std::string below(std::string_view module, std::string_view name);
std::vector<std::string> parts_of(std::string_view path, char separator);
/// "dense_12" is "dense".
std::string_view without_count(std::string_view name);
bool has_text(std::string_view text, std::string_view part);
/// `words` has spaces between them.
bool is_among(std::string_view word, std::string_view words);

}  // namespace tensorkeep::layout
