#pragma once

#include <optional>
#include <string>

#include "formats/pickle/tensors.hpp"

// Which of a pickle's values are `tensor` nodes.
namespace tensorkeep::state::unpickling {

/// Where a tensor lay in torch's memory.
struct Placement {
  /// Stands for its storage.
  const Source* storage = nullptr;
  /// In bytes.
  std::uint64_t start = 0;
  std::uint64_t element_bytes = 1;
  /// In torch's elements, which for F4 are pairs.
  Shape shape;
  Shape strides;
  bool is_negated = false;
  bool is_conjugated = false;
  /// Its storage, and torch's name of its dtype. A raw storage has neither.
  torch::Storage within = {};
  std::string dtype = {};
};

/// A tensor of torch or JAX that safetensors can hold, or a raw storage.
struct Leaf {
  Tensor values;
  /// Empty if it shares memory with nothing.
  std::optional<Placement> placement = {};
  /// Empty for the CPU.
  std::string device = {};
  /// For a raw storage: torch's name of its dtype.
  std::string_view storage_dtype = {};
  bool is_parameter = false;
  bool requires_grad = false;
  bool has_weak_type = false;
};

struct FoundTensor {
  Leaf leaf;
  /// For a subclass, or a tensor with attributes: the class, and then the state.
  std::string class_name = {};
  std::optional<pickle::Value> state = {};
};

/// Empty for a value that is no tensor, and for one that must stay a call of torch's function: a
/// layout or a dtype that safetensors lacks, or a tensor with backward hooks.
std::optional<FoundTensor> find_tensor(pickle::Value value, pickle::TensorReader& reader);

}  // namespace tensorkeep::state::unpickling
