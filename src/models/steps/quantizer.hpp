#pragma once

#include <deque>
#include <map>
#include <set>

#include "models/schemes/settings.hpp"
#include "models/schemes/writers.hpp"
#include "models/steps/chosen_layers.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Quantizes the linear layers of one component, as far as the scheme's loaders take them.
class Quantizer {
 public:
  /// Throws if neither the table nor `named` says which weights those are.
  Quantizer(const quant::Writer& writer, const Model& model, const Component& component,
            NamedWeights& named);

  /// Takes one of the component's weights, which must stay where it is until `run`. `names` are all
  /// that a glob may know it by.
  void take(Weight& weight, const std::vector<std::string>& names, bool is_kept);
  bool has_work() const;
  /// Returns the `quantization_config`, which is null if the scheme has none. The weights that it
  /// makes of fused experts are added to `added`.
  EditableJson run(Draft& draft, std::vector<Weight>& added);

 private:
  /// A weight of the component.
  struct Entry {
    Weight* weight;
    /// Set for a linear layer.
    std::optional<LinearLayer> layer;
    bool is_chosen = false;
  };

  std::string_view own_name(const Entry& entry) const;
  std::string fused_group_of(const Entry& entry) const;
  quant::Matrix matrix_of(const Entry& entry) const;
  std::vector<quant::Matrix> chosen_matrices() const;
  std::set<std::string> float_modules() const;
  /// Whether the scheme's experts can be written one by one, for vLLM but not for Transformers.
  bool has_experts_for_vllm() const;
  void leave_in_floats(Entry& entry, const std::string& reason);

  void split_fused_experts(Draft& draft);
  void leave_what_no_loader_takes();
  void leave_misfits();
  void leave_exempted();
  void check_experts(Draft& draft) const;
  void check_fused_groups(Draft& draft) const;

  const quant::Writer* writer_;
  NamedWeights& named_;
  std::string prefix_;
  /// Null only for a scheme that needs none.
  std::unique_ptr<const ModelConfig> config_;
  std::string model_type_;
  /// Empty for a model outside the table.
  LinearLayers linear_layers_;
  std::vector<Entry> entries_;
  std::deque<Weight> single_experts_;
  /// For each reason, the weights that were asked for and stay in floats.
  std::map<std::string, std::vector<std::string>> left_;
};

}  // namespace tensorkeep
