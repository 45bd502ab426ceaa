#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/adapters/adapter_tensors.hpp"
#include "models/adapters/base_weights.hpp"
#include "models/adapters/lora_settings.hpp"
#include "models/adapters/update.hpp"
#include "transforms/views/decoded_tensor.hpp"

// A base and an adapter may each have a layer's experts fused, or one by one.
namespace tensorkeep::adapters {

/// Where some outputs of a module lie in a weight, seen as a matrix.
struct Site {
  std::string weight;
  /// The module's own size there.
  std::uint64_t outputs = 0;
  std::uint64_t inputs = 0;
  /// Where it starts, among the weight's rows or columns.
  std::uint64_t first_output = 0;
  std::uint64_t first_input = 0;
  bool has_inputs_first = false;
};

/// `up` is [outputs, rank] and `down` is [rank, inputs], of the site's size.
LowRank product_at(const Site& site, const Tensor& up, const Tensor& down, double scale);

/// The site of a module such as "mlp.experts.3.up_proj"; empty if it is no expert of the base.
std::optional<Site> site_of_expert(const BaseWeights& base, std::string_view module);

/// Places the LoRAs that PEFT puts on `gate_up_proj` and `down_proj` of all experts at once.
class FusedExperts {
 public:
  /// Both must outlive it.
  FusedExperts(const BaseWeights& base, std::span<const AdaptedModule> modules);

  /// Whether the module is the experts of a layer in the base.
  bool has(const AdaptedModule& module) const;
  std::vector<Update> updates_of(const AdaptedModule& module, const LoraSettings* settings) const;

 private:
  bool is_reversed_by_default(const LoraSettings* settings) const;

  const BaseWeights& base_;
  /// Whether the adapter's down matrices have the outputs, where a shape shows that.
  std::optional<bool> is_reversed_;
  std::shared_ptr<DecodeCache> cache_ = make_decode_cache();
};

}  // namespace tensorkeep::adapters
