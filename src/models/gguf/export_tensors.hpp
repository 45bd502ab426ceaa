#pragma once

#include <map>
#include <set>
#include <string>

#include "models/architectures/architecture.hpp"
#include "models/gguf/links.hpp"
#include "models/gguf/repack.hpp"
#include "models/gguf/translate.hpp"

namespace tensorkeep {

/// Gives a model's tensors llama.cpp's names and layouts, and answers for those that are left.
class TensorExporter {
 public:
  TensorExporter(const TensorMap& tensors, const families::Architecture& architecture,
                 const std::map<std::string, Mxfp4Experts>& mxfp4);

  /// Whether the model has any weight of the parts that feed the text model, such as a vision
  /// tower.
  bool has_inputs_apart() const;
  /// `needs_head` is false for a model that only gives embeddings.
  void add(const families::Layout& layout, bool needs_head, GgufModel& out);
  /// Afterwards, a tensor of the tower that `layout` has no place for is an error.
  void add_projector(const families::Layout& layout, GgufModel& out);
  /// Throws for a tensor that nothing took, and that the model may need.
  void check_rest(std::vector<Skipped>& skipped) const;

 private:
  /// Null if there is none.
  const NamedTensor* find(const std::string& short_name) const;
  /// Also under the names that are tied to it.
  const NamedTensor* find(const Link& link, std::uint64_t expert) const;
  Tensor take(const Link& link, const NamedTensor* stored, std::uint64_t expert);
  void add_link(const Link& link, const NamedTensor* first, GgufModel& out);
  void add_head(const Link& link, const NamedTensor& embedding, bool needs_head, GgufModel& out);

  const TensorMap& tensors_;
  const families::Architecture& architecture_;
  const std::map<std::string, Mxfp4Experts>& mxfp4_;
  std::map<std::string, const NamedTensor*> by_short_name_;
  std::set<const NamedTensor*> used_;
  std::vector<families::Apart> parts_apart_;
};

}  // namespace tensorkeep
