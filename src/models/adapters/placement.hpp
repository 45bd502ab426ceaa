#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "models/adapters/adapter_tensors.hpp"
#include "models/adapters/base_weights.hpp"
#include "models/adapters/diffusion_names.hpp"
#include "models/adapters/lora_settings.hpp"
#include "models/adapters/read_adapter.hpp"

namespace tensorkeep::adapters {

inline constexpr const char* check_base = "Check that the adapter was trained on this base";

/// One adapter and one base, while the adapter's tensors are turned into updates.
class Placement {
 public:
  /// Both must outlive it.
  Placement(const Model& adapter_model, const Model& base_model);

  /// Most adapters have the base's own names, and never need this index.
  const DiffusionNames& diffusion() const;
  /// The settings for a name in the adapter, or null, and the name as they have it.
  std::pair<const LoraSettings*, std::string> settings_for(const std::string& name) const;
  /// With the rows that the adapter has added. Throws unless the weight has floats.
  Shape shape_of(const std::string& weight) const;
  void set_shape(const std::string& weight, const Shape& shape, bool is_shared);

  [[noreturn]] void fail_unplaced(const std::string& module, const std::string& wanted) const;
  [[noreturn]] void fail_misshapen(const Shape& given, const std::string& weight) const;

  Adapter result;
  const Model& adapter;
  const std::map<std::string, LoraSettings> settings;
  const AdapterTensors tensors;
  const BaseWeights base;

 private:
  const Model& base_model_;
  mutable std::optional<DiffusionNames> diffusion_;
  std::map<std::string, Shape> shapes_;
};

/// Places the weights, biases and tokens that the adapter replaces.
void place_whole_weights(Placement& placement);

/// A linear layer and a convolution with a kernel of one value are the same.
Shape without_ones(Shape shape);

}  // namespace tensorkeep::adapters
