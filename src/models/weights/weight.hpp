#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

// A checkpoint as steps see it: weights that own their parts, and know all their names.
namespace tensorkeep {

struct CastLosses;
class LossTally;

/// One of the names of a tensor, while a step is under way.
struct Name {
  std::string text;
  /// What it was before the step; empty for a part that the step made.
  std::optional<std::string> before;
};

/// One stored tensor.
struct Part {
  /// It is stored under the first. The others are tied to that one.
  std::vector<Name> names;
  Tensor tensor;
  /// The position, among the step's input tensors, of the one that this is or was made from.
  std::size_t origin = 0;
  /// The step made it from no tensor, so its origin means nothing.
  bool is_new = false;
  /// What the step's cast, or its encoder, counts as the tensor is read.
  std::shared_ptr<CastLosses> losses = {};
  std::shared_ptr<LossTally> tally = {};

  const std::string& name() const { return names.front().text; }
};

/// A plain tensor, or the codes and scales of a quantized one. With no parts, it is left out.
struct Weight {
  /// The codes come first.
  std::vector<Part> parts;
  /// Its `parts` and `stored_bytes` are filled in when the step ends.
  std::optional<QuantizedWeight> encoding;

  /// As in the float model.
  const std::string& name() const { return encoding ? encoding->name : parts.front().name(); }
  /// The same for each name of its codes, in their order.
  std::vector<std::string> names() const;
  /// Whether its one tensor gives its values, as a plain one does, and as GGUF's blocks do.
  bool gives_values() const { return !encoding || (parts.size() == 1 && !encoding->packing); }

  /// Gives it other parts, which take its place and its tied names.
  void replace(std::vector<NamedTensor> tensors, std::optional<QuantizedWeight> new_encoding = {});
  /// Changes each name of each part, and removes those for which `change` gives none.
  void rename(const std::function<std::optional<std::string>(const Part&, const Name&)>& change);
};

/// `name` with the change of ending that turns `from` into `to`; empty if it ends otherwise.
std::optional<std::string> with_ending_changed(std::string_view name, std::string_view from,
                                               std::string_view to);

/// Whether a pair of the metadata records that the key is tied to the tensor named by the value.
bool is_tie(const TensorMap& tensors, const std::string& key, const std::string& value);

using ViewIdentity =
    std::tuple<const Source*, std::uint64_t, std::vector<std::int64_t>, DType, Shape>;
/// Equal for tensors that are the same view of the same bytes; empty if that is not known.
std::optional<ViewIdentity> view_identity(const Tensor& tensor);
/// The same, or else the handle: a tensor that is joined from ranks lies in no one place, and its
/// names share one handle. Empty for a tensor with no bytes.
std::optional<ViewIdentity> tie_identity(const Tensor& tensor);

/// In the order of their codes.
std::vector<Weight> weights_of(const Checkpoint& checkpoint);

}  // namespace tensorkeep
