#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

// What the ending of a tensor's name says about its part in an adapter.
namespace tensorkeep::adapters {

/// PEFT wraps the model twice.
inline constexpr std::string_view peft_prefix = "base_model.model.";

/// The tensors of one adapted module.
struct AdaptedModule {
  /// As the adapter has it, with no ending.
  std::string name;
  /// One of its tensors, for messages.
  std::string source;
  std::optional<Tensor> down = {};
  std::optional<Tensor> up = {};
  /// The factors are those of an embedding, whose inputs are its rows.
  bool is_embedding = false;
  std::optional<double> alpha = {};
  std::optional<Tensor> magnitude = {};
  /// The magnitude's shape says whether it is for the outputs or the inputs.
  bool has_lycoris_magnitude = false;
  std::optional<Tensor> up_bias = {};
  std::optional<Tensor> weight_difference = {};
  std::optional<Tensor> bias_difference = {};
  std::optional<Tensor> token_rows = {};
};

struct AdapterTensors {
  std::vector<AdaptedModule> modules;
  /// Those with no such ending, which are whole weights and biases.
  std::vector<NamedTensor> whole;
};

/// Reads the values of the `alpha` tensors, and no others.
AdapterTensors sort_tensors(const Checkpoint& adapter);

/// Without PEFT's prefix and the wrappers that it puts around a module.
std::string unwrapped(std::string_view name);

/// `kind` follows "the adapter is".
[[noreturn]] void refuse_kind(std::string_view kind);

}  // namespace tensorkeep::adapters
