#pragma once

#include <map>
#include <string>
#include <vector>

#include "models/adapters/base_weights.hpp"
#include "models/adapters/update.hpp"
#include "models/derive/history.hpp"
#include "models/derive/map_weights.hpp"

namespace tensorkeep::adapters {

/// Works out what an adapter makes of each name of a base. Tied names stay tied only if it does the
/// same to them, which may take reading its values.
class AdapterMerger {
 public:
  /// `base` and `updates` must outlive it. `file` is the adapter's.
  AdapterMerger(const Model& base, const std::vector<Update>& updates, double scale,
                std::string file);

  const BaseWeights& weights() const { return weights_; }
  /// How many weights the adapter names.
  std::size_t count() const { return own_.size(); }
  bool is_head_untied() const;

  /// `draft` is of the base.
  void change(Draft& draft) const;
  void record_originals(History& history) const;

 private:
  using Updates = std::vector<const Update*>;

  Updates updates_for(const std::string& name, const std::vector<std::string>& group) const;
  void merge_group(const std::vector<std::string>& group);
  void spare_earlier_adapters(const std::string& name, Updates& updates);
  void report_on(const std::string& name, const Updates& updates);
  Weight new_weight(const std::string& name, const Tensor& tensor) const;

  const Model& base_;
  BaseWeights weights_;
  double scale_;
  std::string file_;
  std::map<std::string, Updates> own_;
  /// For each name that is changed, or is tied to one that is.
  std::map<std::string, Tensor> results_;
  std::vector<NamedTensor> added_;
  std::vector<Note> left_alone_;
  bool has_reported_scale_ = false;
};

}  // namespace tensorkeep::adapters
