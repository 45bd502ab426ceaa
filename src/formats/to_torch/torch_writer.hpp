#pragma once

#include <map>
#include <set>

#include "formats/state/saved_state.hpp"
#include "formats/to_torch/archive.hpp"
#include "formats/to_torch/pickle_writer.hpp"

namespace tensorkeep::to_torch {

/// A pickle with tensors, and the storages that it refers to.
class TorchWriter : public PickleWriter {
 public:
  /// Memory that several tensors may share.
  struct Memory {
    /// Says which; it must outlive the writer.
    std::string_view name;
    /// Its bytes, in order.
    Tensor bytes;
    /// Empty for the CPU.
    std::string_view device = {};
  };

  Archive finish_archive();

  /// A storage of the dtype that torch calls `dtype`.
  void add_storage(const Memory& memory, std::string_view dtype);
  /// The function that makes a tensor from the tuple that `add_tensor_arguments` adds.
  static std::string_view tensor_maker(const Memory& memory, const state::View& view);
  void add_tensor_arguments(const Memory& memory, const state::View& view, bool requires_grad);
  void add_tensor(const Memory& memory, const state::View& view, bool requires_grad);
  /// The same for raw bytes, and a dtype by torch's name, which safetensors may lack.
  void add_tensor_of(const Memory& memory, std::string_view dtype, const state::View& view);
  void add_ordered_dict();
  /// How many memories have been stored again, under another dtype.
  std::size_t copies() const { return storages_.size() - names_.size(); }

 private:
  struct Stored {
    std::size_t position;
    std::string_view device;
  };

  std::vector<NamedTensor> storages_;
  /// By name and class. Torch keeps the dtype with which it first meets a storage.
  std::map<std::pair<std::string_view, std::string_view>, Stored> stored_;
  std::set<std::string_view> names_;
};

/// A state dict. Each name is paired with the tensor of `tensors` that it has, or shares.
Archive flat_archive(const TensorMap& tensors,
                     const std::vector<std::pair<std::string, std::string>>& names);

}  // namespace tensorkeep::to_torch
